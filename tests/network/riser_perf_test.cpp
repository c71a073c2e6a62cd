// riser-perf across nodes, as each launcher starts it.
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "tests/support/network.hpp"

namespace riser::test {
namespace {

using testing::Contains;
using testing::ContainsRegex;

const std::string kPerf =
    std::string("'") + RISER_PERF + "' allreduce -b 8 -e 64K -f 8192 -n 1 -w 0";

/// Starts a process for each of `variables` in its node, and shows `check` what rank 0 printed.
void launch(const Network& network, const Environment& common,
            const std::vector<std::pair<int, std::string>>& variables, const std::string& flags,
            const std::function<void(const std::string&)>& check) {
  EXPECT_TRUE(children_pass(variables.size(), common, [&](int rank) {
    const auto& [node, own] = variables[rank];
    network.enter(node);
    const std::string output = network.run(node, own + " exec " + kPerf + " " + flags);
    if (rank == 0) check(output);
  }));
}

auto right_over_tcp(int ranks) {
  return [ranks](const std::string& output) {
    // Warnings share the output.
    const auto report = nlohmann::json::parse(output.substr(output.find("{\n")));
    EXPECT_EQ(report["ranks"], ranks);
    EXPECT_EQ(report["rows"].size(), 2);
    for (const auto& row : report["rows"]) {
      EXPECT_EQ(row["wrong"], 0);
      EXPECT_THAT(row["transports"].get<std::vector<std::string>>(), Contains("tcp"));
    }
  };
}

TEST(PerfAcrossNodes, MeetsBesideTorchrunsStoreAndPicksCardsByLocalRank) {
  RISER_NEED_NETWORK();
  launch(Network(2, Addressing::ipv6),
         {{"WORLD_SIZE", "3"}, {"MASTER_ADDR", "fd77::1"}, {"MASTER_PORT", "29500"}},
         {{0, "RANK=0 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1"},
          {1, "RANK=1 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2"},
          {1, "RANK=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2"}},
         "--virtual p2p", [](const std::string& output) {
           EXPECT_THAT(output, ContainsRegex("Rank  1 [^#]*, card 0 [^#]*#  Rank  2 [^#]*, card 1 "
                                             ".*tcp.*Out of bounds values : 0 OK"));
         });
}

TEST(PerfAcrossNodes, MeetsOnSlurmsFirstNode) {
  RISER_NEED_NETWORK();
  launch(Network(3),
         {{"RISER_DEVICE", "host"},
          {"SLURM_JOB_ID", "67043327"},
          {"SLURM_STEP_ID", "2"},
          {"SLURM_STEP_NUM_TASKS", "3"},
          {"SLURM_STEP_TASKS_PER_NODE", "2,1"},
          {"SLURM_STEP_NODELIST", "10.[77,79].0.[2-3,9],10.77.0.1"}},
         {{1, "SLURM_PROCID=0 SLURM_LOCALID=0"},
          {2, "SLURM_PROCID=1 SLURM_LOCALID=0"},
          {1, "SLURM_PROCID=2 SLURM_LOCALID=1"}},
         "--json", right_over_tcp(3));
}

TEST(PerfAcrossNodes, PrefersNcclCommId) {
  RISER_NEED_NETWORK();
  launch(Network(2, Addressing::misleading),
         {{"RISER_DEVICE", "host"},
          {"WORLD_SIZE", "2"},
          {"MASTER_ADDR", "172.17.0.1"},
          {"MASTER_PORT", "29500"},
          {"NCCL_COMM_ID", "10.77.0.1:4000"}},
         {{0, "RANK=0"}, {1, "RANK=1"}}, "--json -g 2", right_over_tcp(4));
}

// A sweep, since Open MPI's libraries are not made for sanitizers.
TEST(PerfAcrossNodesSweep, NeedsNoSettingUnderMpirun) {
  RISER_NEED_NETWORK();
  const Network network(3);
  if (network.run(0, "command -v mpirun.openmpi || true").empty()) {
    ASSERT_FALSE(skips_are_failures()) << "Open MPI is not installed";
    GTEST_SKIP() << "Open MPI is not installed";
  }
  // In place of ssh. Open MPI tells nodes apart by their names.
  const std::string folder = testing::TempDir() + "riser-mpirun-" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  std::ofstream(folder + "/agent")
      << "#!/bin/sh\ncase $1 in\n  *.2) node=" << network.path(1)
      << ";;\n  *.3) node=" << network.path(2) << ";;\nesac\nname=node${1##*.}\nshift\n"
      << "exec nsenter --net=$node unshare --uts sh -c \"hostname $name; $*\"\n";
  std::filesystem::permissions(folder + "/agent", std::filesystem::perms::owner_all);
  in_child({{"RISER_DEVICE", "host"}, {"TMPDIR", folder}}, [&] {
    network.enter(0);
    // The launcher's own node has no rank.
    right_over_tcp(3)(network.run(
        0,
        "unshare --uts sh -c 'hostname node1; exec \"$@\"' - mpirun.openmpi --allow-run-as-root "
        "--timeout 120 --bind-to none --mca rtc ^hwloc --mca plm_rsh_no_tree_spawn 1 "
        "--mca plm_rsh_agent " +
            folder + "/agent -H 10.77.0.2:2,10.77.0.3:1 " + kPerf + " --json"));
  });
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace riser::test
