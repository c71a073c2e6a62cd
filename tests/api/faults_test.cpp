#include <gmock/gmock.h>

#include <filesystem>
#include <latch>
#include <thread>

#include "tests/support/outcomes.hpp"

namespace riser::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Faults : public testing::TestWithParam<Cluster> {
 protected:
  static Cluster with(const Environment& extra) {
    Cluster cluster = GetParam();
    cluster.extra = extra;
    cluster.extra["NCCL_DEBUG"] = "none";
    return cluster;
  }
};

TEST_P(Faults, DifferingCallsAreSpelledOut) {
  run_ranks(with({}), [](TestRank& self) {
    check(self, {Kind::all_reduce, 10});
    const CheckedCall call(self,
                           {Kind::all_reduce, self.rank == 0 ? 409'600U : 409'598U, ncclFloat32});
    EXPECT_EQ(outcome_of(self, call.start()), ncclInvalidUsage);
    EXPECT_THAT(
        ncclGetLastError(self.comm),
        AllOf(HasSubstr("rank 0 is in allreduce(count 409600, float, sum)"),
              HasSubstr("rank 1 is in allreduce(count 409598, float, sum)"), HasSubstr("call 2")));
    EXPECT_EQ(call.start(), ncclInvalidUsage) << "later calls must fail too";
  });
}

TEST_P(Faults, AWaitEndsAtItsDeadlineAndNamesThePeer) {
  for (const int root : {0, 1}) {  // Waiting for a credit, and for a message.
    in_child(with({{"RISER_TIMEOUT", "2"}}).environment(), [&] {
      const auto ranks = init_all(GetParam());
      if (GetParam().on_cards()) hip::hipSetDevice(0);
      const CheckedCall call(ranks[0], {.kind = Kind::broadcast, .count = 2'200'000, .root = root});
      EXPECT_EQ(outcome_of(ranks[0], call.start()), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(nullptr),
                  AllOf(HasSubstr("rank 0 waited 2 s (RISER_TIMEOUT) in broadcast"),
                        HasSubstr(": rank 1 (process")));
    });
  }
}

TEST_P(Faults, AbortEndsACallThatWouldWaitForEver) {
  in_child(with({{"RISER_TIMEOUT", "0"}}).environment(), [] {
    const auto ranks = init_all(GetParam());
    const TestRank& self = ranks.back();
    const CheckedCall call(self, {Kind::all_reduce, 1000});
    std::jthread aborter([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      EXPECT_NCCL(ncclCommAbort(self.comm));
    });
    const ncclResult_t started = call.start();
    if (self.on_card) {
      EXPECT_HIP(hipStreamSynchronize(self.stream));
    } else {
      EXPECT_NE(started, ncclSuccess);
    }
    aborter.join();
    EXPECT_NCCL(ncclCommDestroy(ranks.front().comm));
  });
}

TEST(Abort, DoesNotWaitBehindAnotherCommunicatorsKernel) {
  in_child({{"RISER_VGPU", "p2p:2"}, {"RISER_TIMEOUT", "0"}}, [] {
    const std::array stuck{init_all({"p2p", 2}).back(), init_all({"p2p", 2}).back()};
    const std::array calls{CheckedCall(stuck[0], {Kind::all_reduce, 10}),
                           CheckedCall(stuck[1], {Kind::all_reduce, 10})};
    for (const CheckedCall& call : calls) EXPECT_NCCL(call.start());
    for (const TestRank& rank : stuck) EXPECT_NCCL(ncclCommAbort(rank.comm));
    EXPECT_HIP(hipDeviceSynchronize());
  });
}

TEST(Abort, FreesNothingWhileThatWouldBlockALaunch) {
  in_child({{"RISER_VGPU", "p2p:2"}, {"RISER_TIMEOUT", "10"}}, [] {
    const auto free_vram = [] {
      std::size_t free = 0;
      std::size_t total = 0;
      EXPECT_HIP(hipMemGetInfo(&free, &total));
      return free;
    };
    const auto ranks = init_all({"p2p", 2});
    const CheckedCall late(ranks[1], {Kind::all_reduce, 10});
    select(ranks[0]);
    const CheckedCall early(ranks[0], {Kind::all_reduce, 10});
    const std::size_t before = free_vram();
    const auto doomed = init_all({"p2p", 2});

    EXPECT_NCCL(early.start());
    for (const TestRank& rank : doomed) EXPECT_NCCL(ncclCommAbort(rank.comm));
    // The first kernel ends only once this thread has got past this launch.
    EXPECT_NCCL(early.start());
    for (int i = 0; i < 2; ++i) EXPECT_NCCL(late.start());
    for (const TestRank& rank : ranks) EXPECT_NCCL(rank.finish());
    early.verify();
    select(ranks[0]);
    EXPECT_TRUE(eventually([&] { return free_vram() >= before; }));
  });
}

TEST(Abort, FollowsALaunchThatFailsPartWayThroughAGroup) {
  in_child({{"RISER_VGPU", "p2p:2"}, {"RISER_TIMEOUT", "0"}, {"NCCL_DEBUG", "none"}}, [] {
    const auto ranks = init_all({"p2p", 2});
    const CheckedCall second(ranks[1], {Kind::all_reduce, 10});
    EXPECT_HIP(hipSetDevice(0));
    const CheckedCall first(ranks[0], {Kind::all_reduce, 10});
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(first.start());
    EXPECT_NCCL(second.start(ranks[0].stream));  // The other card's stream.
    EXPECT_EQ(ncclGroupEnd(), ncclUnhandledCudaError);
    for (const TestRank& rank : ranks) EXPECT_EQ(rank.finish(), ncclInvalidUsage);
  });
}

TEST(Destroy, DoesNotWaitForTheCallersCurrentCard) {
  const Cluster cluster{"p2p", 2, Spread::processes, {{"RISER_VGPU", "p2p:3"}}};
  run_ranks(cluster, [](TestRank& self) {
    std::latch destroyed(1);
    EXPECT_HIP(hipSetDevice(2));
    EXPECT_HIP(hipLaunchHostFunc(
        nullptr, [](void* latch) { static_cast<std::latch*>(latch)->wait(); }, &destroyed));
    EXPECT_NCCL(ncclCommDestroy(std::exchange(self.comm, nullptr)));
    destroyed.count_down();
    EXPECT_HIP(hipDeviceSynchronize());
  });
}

TEST_P(Faults, ASlowRankIsWaitedFor) {
  run_ranks(GetParam(), [](TestRank& self) {
    for (int late = 0; late < self.size; ++late) {
      if (self.rank == late) std::this_thread::sleep_for(std::chrono::milliseconds(150));
      check(self, {Kind::broadcast, 700'000});
    }
  });
}

TEST_P(Faults, ARankMayLeaveWhileItsPeerStillReads) {
  std::latch root_has_left(1);
  run_ranks(GetParam(), [&](TestRank& self) {
    if (self.rank == 1) root_has_left.wait();
    check(self, {Kind::broadcast, 1000});
    EXPECT_NCCL(ncclCommDestroy(std::exchange(self.comm, nullptr)));
    if (self.rank == 0) root_has_left.count_down();
  });
}

TEST_P(Faults, DestroyingOneCommunicatorDoesNotWaitForACallOnAnother) {
  in_child(GetParam().environment(), [] {
    const auto old = init_all(GetParam());
    const auto current = init_all(GetParam());
    std::latch first_is_ahead(1);
    on_threads(2, [&](int rank) {
      if (GetParam().on_cards()) hip::hipSetDevice(rank);
      const CheckedCall call(current[rank], {Kind::broadcast, 10, ncclInt32, ncclSum, 1});
      if (rank == 1) first_is_ahead.wait();
      EXPECT_NCCL(ncclCommDestroy(old[rank].comm));
      if (rank == 0 && !current[0].on_card) first_is_ahead.count_down();
      EXPECT_NCCL(call.start());
      if (rank == 0 && current[0].on_card) first_is_ahead.count_down();
      EXPECT_NCCL(current[rank].finish());
      call.verify();
    });
  });
}

std::size_t open_files() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"),
                       std::filesystem::directory_iterator());
}

TEST_P(Faults, DestroyGivesBackDescriptorsAndVram) {
  in_child(GetParam().environment(), [] {
    const auto cycle = [] {
      for (const TestRank& rank : init_all(GetParam())) EXPECT_NCCL(ncclCommDestroy(rank.comm));
    };
    cycle();
    const std::size_t files = open_files();
    for (int i = 0; i < 10; ++i) cycle();
    // The control plane's thread closes its last sockets a moment later, so either count may lag.
    EXPECT_TRUE(eventually([&] { return open_files() <= files; }))
        << open_files() << " > " << files;
    if (!GetParam().on_cards()) return;
    std::size_t free = 0;
    std::size_t total = 1;
    // On a busy machine the last window may be freed a moment later.
    for (int tries = 0; tries < 1000 && free != total; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      EXPECT_HIP(hipMemGetInfo(&free, &total));
    }
    EXPECT_EQ(free, total);
  });
}

INSTANTIATE_TEST_SUITE_P(All, Faults,
                         testing::Values(Cluster{kHostRanks, 2}, Cluster{"p2p", 2},
                                         Cluster{"no-p2p", 2}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
