// Cards of each kind: wide waves, few processors, generic targets, flushes and bridges.
#include <gmock/gmock.h>

#include "riser/vgpu.hpp"
#include "tests/api/machine_file.hpp"
#include "tests/support/checked_call.hpp"
#include "tests/support/outcomes.hpp"

namespace riser::test {
namespace {

using testing::HasSubstr;

constexpr std::uint64_t kFlagAndCredit = 16;
constexpr std::uint64_t kFlush = 4;

Cluster cards(const std::string& rig, int count, const std::string& architectures,
              Environment extra = {}) {
  extra["RISER_VGPU_ARCH"] = architectures;
  return {rig, count, Spread::threads, extra};
}

/// What this rank's card writes to each other card in one small Simple allreduce, but for payload.
std::vector<std::uint64_t> flags_of_a_call(const TestRank& self) {
  std::vector<std::uint64_t> bytes(self.size);
  for (int peer = 0; peer < self.size; ++peer)
    bytes[peer] = riser_vgpu_traffic(self.rank, peer).flags_written;
  check(self, {Kind::all_reduce, 100});
  for (int peer = 0; peer < self.size; ++peer)
    bytes[peer] = riser_vgpu_traffic(self.rank, peer).flags_written - bytes[peer];
  return bytes;
}

const Environment kOneShot{{"NCCL_PROTO", "Simple"}, {"RISER_ALGO", "oneshot"}};

class TargetSweep : public testing::TestWithParam<const char*> {};

TEST_P(TargetSweep, SharesACommunicatorWithRdna3) {
  run_ranks(cards("p2p", 2, std::string(GetParam()) + ",gfx1100"), [](TestRank& self) {
    check_together(self, random_cases(seed_of_this_test(), 8, self.size, 30'000), false);
  });
}

// The last five are served by generic targets.
INSTANTIATE_TEST_SUITE_P(All, TargetSweep,
                         testing::Values("gfx906", "gfx908", "gfx90a", "gfx1010", "gfx1011",
                                         "gfx1012", "gfx1034", "gfx1035", "gfx1036", "gfx1103",
                                         "gfx1150", "gfx1152", "gfx900", "gfx1013", "gfx1033",
                                         "gfx1153", "gfx1202"),
                         [](const auto& each) { return std::string(each.param); });

TEST(GenericTargetSweep, AnOldRuntimeIsToldWhatWouldWork) {
  const Cluster cluster =
      cards("p2p", 1, "gfx1153", {{"RISER_VGPU_ABI", "6"}, {"NCCL_DEBUG", "none"}});
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [](TestRank& self, const ncclUniqueId& id) {
    EXPECT_EQ(ncclCommInitRank(&self.comm, 1, id, 0), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(nullptr),
                AllOf(HasSubstr("is a gfx1153"), HasSubstr("Use ROCm 6.4 or later"),
                      HasSubstr("-DRISER_GPU_TARGETS=gfx1153")));
  }));
}

TEST(WideWaves, NoticeAMismatchWhoseWordsNeverCome) {
  // The general kernel, and a small one whose last movers fill half a wave.
  for (const ncclDataType_t type : {ncclInt32, ncclFloat32}) {
    run_ranks(cards("p2p", 2, "gfx906,gfx1100", {{"NCCL_PROTO", "LL"}, {"NCCL_DEBUG", "none"}}),
              [&](TestRank& self) {
                const Buffer buffer(self, Bytes(1792));
                const ncclResult_t started =
                    ncclAllReduce(buffer.data(), buffer.data(), self.rank == 0 ? 448 : 2, type,
                                  ncclSum, self.comm, self.stream);
                EXPECT_EQ(outcome_of(self, started), ncclInvalidUsage);
              });
  }
}

/// Each rank's group has six messages, which outgrow their queues and so wait for each other.
TEST(FewProcessors, RunAGroupOfMoreMessagesThanWorkgroupsFit) {
  const Cluster cluster =
      cards("p2p", 4, "gfx1100,gfx906",
            {{"RISER_VGPU_PROCESSORS", "1"}, {"NCCL_PROTO", "LL"}, {"RISER_TIMEOUT", "60"}});
  run_ranks(cluster, [](TestRank& self) {
    std::vector<Case> shifts;
    for (const int distance : {1, 2, 3})
      shifts.push_back({.kind = Kind::shift, .count = 4000, .root = distance});
    check_together(self, shifts, true);
    check_together(self, random_cases(seed_of_this_test(), 12, self.size, 3000), true);
  });
}

TEST(HdpFlush, IsKeptForJustTheKindsOfCardThatNeedIt) {
  run_ranks(cards("p2p", 3, "gfx906,gfx1100,gfx906", kOneShot), [](TestRank& self) {
    const std::vector<std::uint64_t> flags = flags_of_a_call(self);
    for (int peer = 0; peer < self.size; ++peer) {
      if (peer == self.rank) continue;
      EXPECT_EQ(flags[peer], kFlagAndCredit + (peer == 1 ? 0 : kFlush)) << peer;
    }
  });
}

TEST(HdpFlush, ThatIsMissingKeepsWritesToAnMi50InHostMemory) {
  Cluster cluster = cards("no-hdp", 2, "gfx906,gfx1100");
  cluster.spread = Spread::processes;
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [](TestRank& self, const ncclUniqueId& id) {
    const std::string said =
        stderr_of([&] { EXPECT_NCCL(ncclCommInitRank(&self.comm, 2, id, self.rank)); });
    EXPECT_EQ(
        said.find("falls back to host: the receiving card may reorder writes") != std::string::npos,
        self.rank == 1)
        << said;
    check(self, {Kind::all_reduce, 100'000});
  }));
}

TEST(Bridges, NeedNoFlush) {
  run_ranks(cards("bridged", 4, "gfx906", kOneShot), [](TestRank& self) {
    const std::vector<std::uint64_t> flags = flags_of_a_call(self);
    EXPECT_EQ(flags[self.rank ^ 1], kFlagAndCredit);
    EXPECT_EQ(flags[self.rank ^ 2], kFlagAndCredit + kFlush);
  });
}

/// The runtime then says nothing of the peer, and has no register to flush with.
TEST(Bridges, ComeFromTheTopologyWhenEachProcessIsShownOneCard) {
  for (const bool is_known : {true, false}) {
    const MachineFile machine({2}, {16}, is_known);
    const IdSource source;
    const Environment variables{
        {"RISER_VGPU", "bridged:2"}, {"HWLOC_XMLFILE", machine.path()}, {"NCCL_DEBUG", "none"}};
    EXPECT_TRUE(children_pass(2, variables, [&](int rank) {
      // NOLINTNEXTLINE(concurrency-mt-unsafe): each rank is a process of its own.
      setenv("HIP_VISIBLE_DEVICES", std::to_string(rank).c_str(), 1);
      TestRank self{rank, 2, true};
      EXPECT_NCCL(ncclCommInitRank(&self.comm, 2, source.id(), rank));
      const std::uint64_t staged = riser_vgpu_traffic(0, -1).payload_written;
      check(self, {Kind::all_reduce, 100'000});
      EXPECT_EQ(riser_vgpu_traffic(0, -1).payload_written == staged, is_known);
    }));
  }
}

TEST(Bridges, CarryP2pBetweenSocketsAndAloneAtTheLevelOfThatName) {
  for (const std::string level : {"", "XGMI"}) {
    Cluster cluster = cards("bridged", 4, "gfx906", kOneShot);
    cluster.extra.insert({{"HWLOC_XMLFILE", kTwoSockets}, {"NCCL_P2P_LEVEL", level}});
    run_ranks(cluster, [&](TestRank& self) {
      const std::vector<std::uint64_t> flags = flags_of_a_call(self);
      EXPECT_NE(flags[self.rank ^ 1], 0U);
      EXPECT_EQ(flags[self.rank ^ 2] != 0, level.empty());
      EXPECT_EQ(flags[self.rank ^ 3], 0U);
    });
  }
}

}  // namespace
}  // namespace riser::test
