// Which way the bytes really go, by the virtual cards' counters.
#include <gmock/gmock.h>

#include "riser/vgpu.hpp"
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

constexpr std::size_t kCount = 1 << 18;
constexpr double kBytes = 4.0 * kCount;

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

TEST(Routes, NoCollectiveReadsAPeerOrStagesInHostMemoryOnP2p) {
  for (const char* algorithm : {"oneshot", "twoshot", "ring", "tree"}) {
    const Cluster cluster{"p2p", 3, Spread::threads, {{"RISER_ALGO", algorithm}}};
    in_child(cluster.environment(), [&] {
      const auto ranks = init_all(cluster);
      const auto forbidden_bytes = [&] {
        std::uint64_t bytes = 0;
        for (int card = 0; card < cluster.ranks; ++card) {
          const RiserVgpuTraffic host = riser_vgpu_traffic(card, kHost);
          bytes += host.payload_read + host.payload_written;
          for (int peer = 0; peer < cluster.ranks; ++peer) {
            const RiserVgpuTraffic remote = riser_vgpu_traffic(card, peer);
            if (peer != card) bytes += remote.payload_read + remote.flags_read;
          }
        }
        return bytes;
      };
      const std::uint64_t of_path_tests = forbidden_bytes();
      EXPECT_GT(of_path_tests, 0);
      for (int kind = 0; kind < kKindCount; ++kind) {
        for (const std::size_t count : {3, 50'000}) {
          check_from_one_thread({ranks},
                                {{.kind = static_cast<Kind>(kind), .count = count, .root = 1}});
          ASSERT_EQ(forbidden_bytes(), of_path_tests) << algorithm << ' ' << kind << ' ' << count;
        }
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

/// By card, then home: what one allreduce with the default settings moves.
using Matrix = std::vector<std::map<int, RiserVgpuTraffic>>;

Matrix traffic_of_all_reduce(const std::vector<TestRank>& ranks, std::size_t bytes,
                             ncclDataType_t type = ncclInt64) {
  const auto snapshot = [&] {
    Matrix matrix(ranks.size());
    for (const TestRank& self : ranks) {
      for (int home = kHost; home < self.size; ++home)
        matrix[self.rank][home] = riser_vgpu_traffic(self.rank, home);
    }
    return matrix;
  };
  const Matrix before = snapshot();
  check_from_one_thread({ranks}, {{Kind::all_reduce, bytes / size_of(type), type}});
  Matrix moved = snapshot();
  for (std::size_t card = 0; card < moved.size(); ++card) {
    for (auto& [home, traffic] : moved[card]) {
      traffic.payload_written -= before[card].at(home).payload_written;
      traffic.payload_read -= before[card].at(home).payload_read;
      traffic.flags_written -= before[card].at(home).flags_written;
    }
  }
  return moved;
}

class LinkSweep : public testing::TestWithParam<Cluster> {};

/// A card's own input, once for each memory that a peer reads, is all that it writes: it forwards
/// nothing.
TEST_P(LinkSweep, SmallAllReducesCrossOnce) {
  in_child(GetParam().environment(), [] {
    const auto ranks = init_all(GetParam());
    for (const std::size_t bytes : {8, 1024}) {
      const Matrix moved = traffic_of_all_reduce(ranks, bytes);
      for (const TestRank& self : ranks) {
        for (const auto& [home, traffic] : moved[self.rank]) {
          if (home == self.rank) continue;
          const std::size_t copies = (home == kHost) == (GetParam().rig == "no-p2p") ? 1 : 0;

          constexpr std::size_t kJournal = 280;
          constexpr std::size_t kSignature = sizeof(std::uint64_t[2]);
          EXPECT_EQ(traffic.payload_written, 0);
          const std::size_t words = copies * 2 * (bytes + kSignature);
          // Beside them goes a credit, or to the host, credits and the journal.
          EXPECT_GE(traffic.flags_written, words);
          EXPECT_LE(traffic.flags_written,
                    words + (home == kHost ? kJournal + 8 * (self.size - 1) : 8));
        }
      }
    }
  });
}

/// In messages: what each card's link carries in each direction, and all that DRAM does.
struct Load {
  double up, down, dram;
};

void expect_load_of_large_all_reduce(const Cluster& cluster, const Load& expected) {
  constexpr std::size_t kLarge = 4 << 20;
  const int n = cluster.ranks;
  const Matrix moved = traffic_of_all_reduce(init_all(cluster), kLarge);
  std::vector<double> up(n);
  std::vector<double> down(n);
  double dram = 0;
  for (int card = 0; card < n; ++card) {
    for (const auto& [home, traffic] : moved[card]) {
      if (home == card) continue;
      const double written = static_cast<double>(traffic.payload_written) / kLarge;
      const double read = static_cast<double>(traffic.payload_read) / kLarge;
      up[card] += written;
      down[card] += read;
      (home == kHost ? dram : down[home]) += written;
      (home == kHost ? dram : up[home]) += read;
    }
  }
  EXPECT_THAT(up, testing::Each(testing::DoubleNear(expected.up, 0.02 * expected.up)));
  EXPECT_THAT(down, testing::Each(testing::DoubleNear(expected.down, 0.02 * expected.down)));
  EXPECT_NEAR(dram, expected.dram, expected.dram == 0 ? 0 : 0.02 * n);
  std::cout << "The busiest direction carries "
            << std::max(std::ranges::max(up), std::ranges::max(down)) /
                   std::max(expected.up, expected.down)
            << " of the least.\n"
            << std::flush;
}

TEST_P(LinkSweep, LargeAllReducesLoadEachLinkWithinTwoPercentOfTheLeast) {
  in_child(GetParam().environment(), [] {
    const double n = GetParam().ranks;
    const double least = 2 * (n - 1) / n;
    // Through host memory, a card writes its reduced slice once for all readers.
    expect_load_of_large_all_reduce(
        GetParam(), GetParam().rig == "p2p" ? Load{least, least, 0} : Load{1, least, 3 * n - 2});
  });
}

INSTANTIATE_TEST_SUITE_P(All, LinkSweep,
                         testing::Values(Cluster{"p2p", 2}, Cluster{"p2p", 3}, Cluster{"p2p", 7},
                                         Cluster{"p2p", 8}, Cluster{"no-p2p", 2},
                                         Cluster{"no-p2p", 4}, Cluster{"no-p2p", 8}),
                         testing::PrintToStringParamName());

/// Over `host`, twoshot is the default, which LinkSweep covers.
TEST(SchemeSweep, EachMovesWithinTwoPercentOfItsLeast) {
  const std::tuple<const char*, const char*, Load> schemes[] = {{"p2p", "oneshot", {3, 3, 0}},
                                                                {"p2p", "twoshot", {1.5, 1.5, 0}},
                                                                {"p2p", "ring", {1.5, 1.5, 0}},
                                                                {"no-p2p", "oneshot", {1, 3, 16}},
                                                                {"no-p2p", "ring", {1.5, 1.5, 12}}};
  for (const auto& [rig, algorithm, load] : schemes) {
    const Cluster cluster{rig, 4, Spread::threads, {{"RISER_ALGO", algorithm}}};
    const Load expected = load;
    in_child(cluster.environment(), [&] { expect_load_of_large_all_reduce(cluster, expected); });
  }
}

/// Queues start 16 messages before their counters wrap.
TEST(Routes, LLSlotsAreOverwrittenWholeWhenTheirFlagsStartAgain) {
  for (const ncclDataType_t type : {ncclInt64, ncclFloat32}) {  // By each kernel.
    in_child({{"RISER_VGPU", "p2p:2"}}, [&] {
      const auto ranks = init_all({"p2p", 2});
      for (int message = -16; message < 8; ++message) {
        const bool first_lap = message >= 0 && message < 4;
        EXPECT_EQ(traffic_of_all_reduce(ranks, 8, type)[0][1].flags_written,
                  2 * (first_lap ? 1792 : 8) + 32 + 8)
            << message;
      }
    });
  }
}

TEST(Memory, OfEightCardsStaysWithin64MiBOfVramEach) {
  in_child({{"RISER_VGPU", "p2p:8"}}, [] {
    for (const TestRank& rank : init_all({"p2p", 8})) {
      select(rank);
      std::size_t free = 0;
      std::size_t total = 0;
      EXPECT_HIP(hipMemGetInfo(&free, &total));
      EXPECT_GT(total - free, 0);
      EXPECT_LE(total - free, std::size_t{64} << 20);
    }
  });
}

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
            testing::HasSubstr("ring 0 2 1 3"),
            testing::HasSubstr("allreduce takes the least modelled time by oneshot (LL) from 1 B"),
            testing::HasSubstr("rank 0 to rank 2 by p2p"),
            testing::HasSubstr("rank 0 to rank 1 by host: the cards are on different sockets")));
  });
}

}  // namespace
}  // namespace riser::test
