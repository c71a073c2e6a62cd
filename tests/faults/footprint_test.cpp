// Many communicators, and communicators of many ranks.
#include "tests/faults/footprint.hpp"

namespace riser::test {
namespace {

void expect_no_growth(const Cluster& cluster, std::size_t count, std::size_t descriptors_each) {
  run_ranks(cluster, [&](TestRank& self) {
    limit_descriptors_as_usual();
    std::vector all{self};
    split_until(2, all);
    const std::ptrdiff_t threads = thread_count();
    const std::size_t descriptors = open_files().size();
    split_until(count, all);
    EXPECT_TRUE(eventually([&] { return thread_count() <= threads; })) << thread_count();
    // Two nodes' processes have at most one control socket each way, and the second may come late.
    const std::size_t late = cluster.nodes.empty() ? 0 : 1;
    const std::size_t most = descriptors + late + descriptors_each * (count - 2);
    // Two ranks may also connect to each other at once, and one of those connections then closes.
    EXPECT_TRUE(eventually([&] { return open_files().size() <= most; })) << open_files().size();
    destroy_children(all);
  });
}

TEST(Footprint, OfAFurtherCommunicatorIsNoThreadAndAtMostTwoDescriptors) {
  expect_no_growth({kHostRanks, 4, Spread::processes}, 20, 2);
}

/// With one rank on each of two nodes, the second is the connection for data.
TEST(Footprint, IsTheSameAcrossNodes) {
  RISER_NEED_NETWORK();
  expect_no_growth({kHostRanks, 2, Spread::processes, {}, {0, 1}}, 20, 2);
}

TEST(FootprintSweep, Of500CommunicatorsFitsTheUsualLimit) {
  expect_no_growth({kHostRanks, 8, Spread::processes}, 500, 2);
}

/// So many that idle watchdogs skip ticks.
TEST(Footprint, OfManyCommunicatorsHidesNoFaultInAny) {
  const Rendezvous ready;
  run_ranks({kHostRanks, 2, Spread::processes, {{"NCCL_DEBUG", "none"}}}, [&](TestRank& self) {
    std::vector all{self};
    split_until(140, all);
    std::this_thread::sleep_for(400ms);
    const Buffer buffer(self, Bytes(4));
    // Nothing is sent, so only the watchdogs can tell.
    ncclBroadcast(buffer.data(), buffer.data(), 0, self.rank == 0 ? ncclInt32 : ncclFloat, 0,
                  all.back().comm, nullptr);
    expect_prompt(eventual_error_of(all.back().comm), ncclInvalidUsage, HasSubstr("disagree"));
    EXPECT_NCCL(ncclCommDestroy(all.back().comm));
    all.pop_back();
    ready.pass(2);
    if (self.rank == 1) return end_by(SIGKILL);
    for (const TestRank& each : all) {
      expect_prompt(outcome_of(each, {Kind::all_reduce, 10}), ncclRemoteError,
                    testing::ContainsRegex("rank 1 .process [0-9]+. .*killed"));
    }
    destroy_children(all);
  });
}

TEST(Footprint, InSharedMemoryIsAtMost4MiBARank) {
  for (const int ranks : {8, 12})
    EXPECT_THAT(shared_mib_of_a_rank(ranks, 70'000), AllOf(testing::Gt(2), testing::Le(4)))
        << ranks;
}

TEST(Footprint, WithSmallSlotsLeavesEveryCallRight) {
  for (const char* algorithm : {"ring", "tree"}) {
    run_ranks({kHostRanks, 9, Spread::threads, {{"RISER_ALGO", algorithm}}}, [](TestRank& self) {
      check_together(self, random_cases(7, 30, self.size, 30'000), false);
    });
  }
}

TEST(FootprintSweep, InSharedMemoryIsAtMost4MiBForEachOf64Ranks) {
  EXPECT_THAT(shared_mib_of_a_rank(64, 20'000), AllOf(testing::Gt(2), testing::Le(4)));
}

}  // namespace
}  // namespace riser::test
