// Default settings give right results on every rig, over the paths that really work.
#include <gmock/gmock.h>

#include "base/environment.hpp"
#include "riser/vgpu.hpp"
#include "tests/support/checked_call.hpp"
#include "tests/support/rigs.hpp"

namespace riser::test {
namespace {

using testing::HasSubstr;

bool is_mi50(const Cluster& cluster, int card) {
  const std::vector<std::string> cycle = split_list(cluster.environment()["RISER_VGPU_ARCH"], ',');
  return !cycle.empty() && cycle[card % cycle.size()] == "gfx906";
}

bool should_use_p2p(const Cluster& cluster, int writer, int reader) {
  const bool has_no_flush = cluster.rig == "no-hdp" || cluster.rig == "hidden-peers";
  if (has_no_flush && is_mi50(cluster, reader)) return false;
  if (cluster.rig == "one-way-p2p") return writer < reader;
  if (cluster.rig == "mixed") return writer != 3 && reader != 3;
  if (cluster.rig == "no-ipc") return cluster.spread == Spread::threads;
  if (cluster.rig == "hidden-peers") return cluster.spread == Spread::processes;
  return cluster.rig == "p2p" || cluster.rig == "reordering-p2p" || cluster.rig == "no-hdp" ||
         cluster.rig == "write-only-p2p" || cluster.rig == "bridged";
}

class Rigs : public testing::TestWithParam<Cluster> {};

TEST_P(Rigs, GiveRightResultsUnderEverySeedAndAlgorithm) {
  for (Cluster cluster : under_seeds(GetParam())) {
    for (const char* algorithm : {"", "ring", "tree"}) {
      cluster.extra["RISER_ALGO"] = algorithm;
      run_ranks(cluster, [&](TestRank& self) {
        check_together(self, random_cases(seed_of(cluster), 16, self.size, 30'000), true);
        check_together(self, random_cases(seed_of(cluster) + 1000, 8, self.size, 30'000), false);
      });
    }
  }
}

TEST_P(Rigs, UseP2pForJustThePairsThatPassTheTest) {
  run_ranks(under_seeds(GetParam())[0], [](TestRank& self) {
    std::vector<std::uint64_t> before(self.size);
    for (int peer = 0; peer < self.size; ++peer)
      before[peer] = riser_vgpu_traffic(self.rank, peer).payload_written;
    // Every rank writes to every other, and too much for LL words.
    check(self, {Kind::all_to_all, 20'000});
    for (int peer = 0; peer < self.size; ++peer) {
      const bool used = riser_vgpu_traffic(self.rank, peer).payload_written != before[peer];
      EXPECT_TRUE(peer == self.rank || used == should_use_p2p(GetParam(), self.rank, peer))
          << self.rank << " to " << peer;
    }
  });
}

INSTANTIATE_TEST_SUITE_P(All, Rigs, testing::ValuesIn(every_rig()),
                         testing::PrintToStringParamName());

/// What rank 1 of two processes logs as it joins, on cards that are not known to need a flush.
void expect_logged(const std::string& rig, const std::string& level, const std::string& text) {
  const Cluster cluster{
      rig, 2, Spread::processes, {{"NCCL_DEBUG", level}, {"RISER_VGPU_ARCH", "gfx1100"}}};
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    const std::string log = stderr_of([&] { ncclCommInitRank(&self.comm, 2, id, self.rank); });
    EXPECT_NE(self.comm, nullptr);
    EXPECT_THAT(log, HasSubstr(self.rank == 1 ? text : ""));
  })) << rig;
}

TEST(PathTest, LogsWhyAPairFallsBack) {
  const std::string warning = "WARN rank 1 to rank 0 falls back to host: ";
  for (const char* rig : {"stale-p2p", "dead-p2p", "one-way-p2p"})
    expect_logged(rig, "", warning + "the path test failed: writes never became visible");
  expect_logged("corrupt-p2p", "",
                warning + "the path test failed: written data arrived stale or corrupt");
  expect_logged("no-ipc", "", warning + "the receiver cannot export VRAM");
  expect_logged("reordering-no-hdp", "", "and the sender has no HDP flush register");
  expect_logged("reordering-p2p", "info", "the path test shows that it needs the HDP flush");
  expect_logged("mixed", "info", "rank 1 to rank 0 by host: the driver refuses peer access");
}

TEST(PathTest, KeepsTheFlushForJustTheCardsThatReorder) {
  for (const std::string rig : {"p2p", "reordering-p2p", "rarely-reordering-p2p"}) {
    for (const Cluster& cluster :
         under_seeds({rig, 3, Spread::threads, {{"NCCL_PROTO", "Simple"}}})) {
      run_ranks(cluster, [&](TestRank& self) {
        const int next = (self.rank + 1) % self.size;
        const std::uint64_t before = riser_vgpu_traffic(self.rank, next).flags_written;
        check(self, {Kind::all_reduce, 100});
        constexpr std::uint64_t kFlagAndCredit = 16;
        EXPECT_EQ(
            riser_vgpu_traffic(self.rank, next).flags_written - before,
            kFlagAndCredit + (rig == "p2p" && !is_mi50(cluster, next) ? 0 : sizeof(std::uint32_t)))
            << rig;
      });
    }
  }
}

TEST(PathTest, FailsInitialisationWhenEvenHostMemoryIsStale) {
  const Cluster cluster{
      "stale-host", 3, Spread::processes, {{"RISER_TIMEOUT", "8"}, {"NCCL_DEBUG", "none"}}};
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [](TestRank& self, const ncclUniqueId& id) {
    EXPECT_EQ(ncclCommInitRank(&self.comm, self.size, id, self.rank), ncclSystemError);
    EXPECT_THAT(ncclGetLastError(nullptr),
                HasSubstr("even host memory is not coherent from rank 0 to rank 1"));
  }));
}

TEST(PathTest, KeepsP2pWhenEachProcessIsShownOneCard) {
  const IdSource source;
  const ncclUniqueId& id = source.id();
  EXPECT_TRUE(children_pass(3, {{"RISER_VGPU", "p2p:3"}}, [&](int rank) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): each rank is a process of its own.
    setenv("HIP_VISIBLE_DEVICES", std::to_string(rank).c_str(), 1);
    TestRank self{rank, 3, true};
    EXPECT_NCCL(ncclCommInitRank(&self.comm, 3, id, rank));
    const std::uint64_t staged = riser_vgpu_traffic(0, -1).payload_written;
    check_together(self, random_cases(1, 10, 3, 30'000), false);
    check(self, {Kind::all_reduce, 100'000});
    EXPECT_EQ(riser_vgpu_traffic(0, -1).payload_written, staged) << "it must keep to p2p";
  }));
}

}  // namespace
}  // namespace riser::test
