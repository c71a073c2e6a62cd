// Which way the bytes really go, by the virtual cards' counters.
#include <gmock/gmock.h>

#include "riser/vgpu.hpp"
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

constexpr std::size_t kCount = 1 << 18;
constexpr double kBytes = 4.0 * kCount;
constexpr int kHost = -1;

/// What a card does to each memory during one allreduce, by home, in messages.
struct Usage {
  std::map<int, double> written;
  std::map<int, double> read;
  std::map<int, std::uint64_t> polled;
};

Usage usage_of_all_reduce(const TestRank& self) {
  std::map<int, RiserVgpuTraffic> before;
  for (int home = kHost; home < self.size; ++home)
    before[home] = riser_vgpu_traffic(self.rank, home);
  check(self, {Kind::all_reduce, kCount});
  Usage usage;
  for (int home = kHost; home < self.size; ++home) {
    const RiserVgpuTraffic after = riser_vgpu_traffic(self.rank, home);
    usage.written[home] =
        static_cast<double>(after.payload_written - before[home].payload_written) / kBytes;
    usage.read[home] = static_cast<double>(after.payload_read - before[home].payload_read) / kBytes;
    usage.polled[home] = after.flags_read - before[home].flags_read;
  }
  return usage;
}

TEST(Routes, P2pPushesToTheNextCardAndReadsNoPeer) {
  for (const Spread spread : {Spread::threads, Spread::processes}) {
    run_ranks({"p2p", 4, spread, {{"RISER_ALGO", "ring"}}}, [](TestRank& self) {
      Usage usage = usage_of_all_reduce(self);
      EXPECT_NEAR(usage.written[(self.rank + 1) % 4], 1.5, 0.01);
      EXPECT_EQ(usage.written[kHost] + usage.read[kHost], 0);
      for (int peer = 0; peer < 4; ++peer) {
        EXPECT_TRUE(peer == self.rank || (usage.read[peer] == 0 && usage.polled[peer] == 0));
      }
    });
  }
}

TEST(Routes, HostCarriesEverythingWhenP2pIsAbsentOrUnwanted) {
  for (Cluster cluster :
       {Cluster{"no-p2p", 4}, Cluster{"p2p", 4, Spread::threads, {{"NCCL_P2P_DISABLE", "1"}}},
        Cluster{"p2p", 4, Spread::threads, {{"RISER_TRANSPORT", "host"}}}}) {
    cluster.extra["RISER_ALGO"] = "ring";
    run_ranks(cluster, [](TestRank& self) {
      Usage usage = usage_of_all_reduce(self);
      EXPECT_NEAR(usage.written[kHost], 1.5, 0.01);
      EXPECT_NEAR(usage.read[kHost], 1.5, 0.01);
      for (int peer = 0; peer < 4; ++peer) {
        const RiserVgpuTraffic ever = riser_vgpu_traffic(self.rank, peer);
        EXPECT_TRUE(peer == self.rank || ever.payload_written + ever.flags_written +
                                                 ever.payload_read + ever.flags_read ==
                                             0);
      }
    });
  }
}

TEST(Routes, AQueueWithSeveralReadersIsWrittenToHostMemoryOnce) {
  run_ranks({"no-p2p", 4, Spread::threads, {{"RISER_ALGO", "oneshot"}}}, [](TestRank& self) {
    Usage usage = usage_of_all_reduce(self);
    EXPECT_NEAR(usage.written[kHost], 1, 0.01);
    EXPECT_NEAR(usage.read[kHost], 3, 0.01);
  });
}

/// In this machine, cards 0 and 2 are on one socket, and cards 1 and 3 on the other.
const std::string kTwoSockets =
    RISER_SOURCE_DIR "/tests/topology/fixtures/synthetic-two-sockets.xml";

TEST(Routes, HwlocOrdersTheRingAndKeepsP2pWithinASocket) {
  run_ranks({"p2p", 4, Spread::processes, {{"RISER_ALGO", "ring"}, {"HWLOC_XMLFILE", kTwoSockets}}},
            [](TestRank& self) {
              // The ring is 0 2 1 3.
              Usage usage = usage_of_all_reduce(self);
              EXPECT_NEAR(usage.written[self.rank < 2 ? self.rank + 2 : kHost], 1.5, 0.01);
              EXPECT_NEAR(usage.read[kHost], self.rank < 2 ? 1.5 : 0, 0.01);
            });
}

TEST(Routes, MayMixTransportsInOneStep) {
  for (const char* algorithm : {"tree", "oneshot"}) {
    run_ranks(
        {"p2p", 4, Spread::threads, {{"RISER_ALGO", algorithm}, {"HWLOC_XMLFILE", kTwoSockets}}},
        [](TestRank& self) {
          check_together(self, random_cases(3, 40, self.size, 200'000), false);
        });
  }
}

TEST(Routes, AreLoggedWithTheirReasons) {
  in_child({{"RISER_VGPU", "p2p:4"}, {"HWLOC_XMLFILE", kTwoSockets}, {"NCCL_DEBUG", "INFO"}}, [] {
    EXPECT_THAT(
        stderr_of([] { init_all({"p2p", 4}); }),
        testing::AllOf(
            testing::HasSubstr("ring 0 2 1 3"), testing::HasSubstr("rank 0 to rank 2 by p2p"),
            testing::HasSubstr("rank 0 to rank 1 by host: the cards are on different sockets")));
  });
}

}  // namespace
}  // namespace riser::test
