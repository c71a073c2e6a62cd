// Collectives over TCP, between network namespaces.
#include <gmock/gmock.h>

#include <atomic>
#include <csignal>
#include <deque>
#include <filesystem>
#include <fstream>

#include <thread>

#include "riser/region.hpp"
#include "tests/support/checked_call.hpp"
#include "tests/support/network.hpp"

namespace riser::test {
namespace {

Cluster placed(const std::string& rig, const std::vector<int>& nodes, Environment extra = {},
               Addressing addressing = Addressing::ipv4) {
  return {rig,       static_cast<int>(nodes.size()), Spread::processes, std::move(extra), nodes,
          addressing};
}

std::vector<int> even_nodes(int nodes, int ranks_each) {
  std::vector<int> placement(static_cast<std::size_t>(nodes) * ranks_each);
  for (int rank = 0; rank < std::ssize(placement); ++rank) placement[rank] = rank / ranks_each;
  return placement;
}

void check_every_kind(const TestRank& self, std::size_t count) {
  for (int kind = 0; kind < kKindCount; ++kind) {
    check(self, {.kind = static_cast<Kind>(kind),
                 .count = count,
                 .root = (self.size - 1 + kind) % self.size,
                 .in_place = kind % 2 == 0});
  }
}

void barrier(const TestRank& self) { check(self, {.kind = Kind::all_reduce, .count = 1}); }

class AcrossNodes : public testing::Test {
 protected:
  void SetUp() override { RISER_NEED_NETWORK(); }
};

class Placements : public AcrossNodes, public testing::WithParamInterface<Cluster> {};

TEST_P(Placements, GiveRightResults) {
  const std::uint64_t seed = seed_of_this_test();
  run_ranks(GetParam(), [&](TestRank& self) {
    check_every_kind(self, 3);
    check_together(self, random_cases(seed, 12, self.size, 20'000), false);
    check_together(self, random_cases(seed + 1, 6, self.size, 20'000), true);
    // Enough to use every slot again.
    check(self, {.kind = Kind::all_reduce, .count = self.on_card ? 150'001U : 1'500'001U});
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, Placements,
    testing::Values(placed(kHostRanks, {0, 1}), placed(kHostRanks, {0, 0, 1, 1}),
                    placed(kHostRanks, {0, 1, 2, 0, 1, 0, 0}),
                    placed(kHostRanks, {0, 1, 2, 0, 1, 0, 0}, {{"RISER_ALGO", "ring"}}),
                    placed(kHostRanks, {0, 1, 2, 3, 4, 1}, {{"RISER_ALGO", "tree"}}),
                    placed(kHostRanks, {0, 1, 1}, {}, Addressing::ipv6),
                    placed(kHostRanks, {0, 1, 2}, {}, Addressing::misleading),
                    placed("p2p", {0, 1}), placed("p2p", {0, 1, 0, 1}),
                    placed("no-p2p", {0, 0, 1}, {}, Addressing::ipv6),
                    placed("stale-p2p", {0, 1, 1, 2}, {{"NCCL_DEBUG", "none"}})),
    [](const auto& test) {
      return testing::PrintToString(test.param) + "_" + std::to_string(test.index);
    });

using AcrossNodesSweep = AcrossNodes;

TEST_F(AcrossNodesSweep, SixtyFourRanksInEightNodesGiveRightResults) {
  run_ranks(placed(kHostRanks, even_nodes(8, 8)), [](TestRank& self) {
    check_every_kind(self, 5);
    check(self, {.kind = Kind::all_reduce, .count = 20'001, .type = ncclFloat, .op = ncclAvg});
  });
}

TEST_F(AcrossNodesSweep, EachNodeSendsItsShareOfALargeAllReduce) {
  constexpr std::size_t kCount = 4 << 20;
  for (const std::vector<int>& placement :
       {even_nodes(2, 2), even_nodes(4, 2), std::vector{0, 1, 2, 0, 1, 0}}) {
    run_ranks(placed(kHostRanks, placement), [&](TestRank& self) {
      std::vector<int> data(kCount, self.rank);
      const std::uint64_t before = self.network->sent_bytes(self.node);
      barrier(self);
      EXPECT_NCCL(
          ncclAllReduce(data.data(), data.data(), kCount, ncclInt32, ncclSum, self.comm, nullptr));
      barrier(self);
      const auto sent = static_cast<double>(self.network->sent_bytes(self.node) - before);
      const double nodes = std::ranges::max(placement) + 1;
      const double share = 2 * (nodes - 1) / nodes * kCount * sizeof(int);
      EXPECT_NEAR(sent / share, 1, 0.03) << "node " << self.node << " of " << nodes;
      EXPECT_EQ(std::ranges::count(data, self.size * (self.size - 1) / 2), kCount);
    });
  }
}

struct Footprint {
  std::size_t descriptors;
  std::size_t window_bytes;

  static Footprint of_this_process() {
    Footprint own{0, 0};
    // The test's own network has left every rank a descriptor for each node.
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code closed;
      if (!read_symlink(entry, closed).string().starts_with("net:")) ++own.descriptors;
    }
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find("riser-window") == std::string::npos) continue;
      own.window_bytes += std::stoull(line.substr(line.find('-') + 1), nullptr, 16) -
                          std::stoull(line, nullptr, 16);
    }
    return own;
  }
};

/// The most that any rank holds, after every collective but those between all pairs.
Footprint footprint_among(int nodes) {
  const auto all = shared_with_children<std::array<Footprint, 64>>();
  run_ranks(placed(kHostRanks, even_nodes(nodes, 1)), [&](TestRank& self) {
    for (const Kind kind : {Kind::all_reduce, Kind::broadcast, Kind::gather, Kind::reduce,
                            Kind::all_gather, Kind::reduce_scatter, Kind::scatter}) {
      check(self, {.kind = kind, .count = 7, .root = self.size / 3});
    }
    all->at(self.rank) = Footprint::of_this_process();
    barrier(self);
  });
  return {std::ranges::max(*all, {}, &Footprint::descriptors).descriptors,
          std::ranges::max(*all, {}, &Footprint::window_bytes).window_bytes};
}

TEST_F(AcrossNodesSweep, ConnectionsAndQueuesDoNotGrowWithTheJob) {
  const Footprint small = footprint_among(16);
  const Footprint large = footprint_among(48);
  EXPECT_GT(small.window_bytes, 0);
  EXPECT_LE(large.window_bytes, small.window_bytes);
  // Which rank has the most neighbours in the bootstrap too is a matter of chance.
  EXPECT_LE(large.descriptors, small.descriptors + 3);
}

TEST_F(AcrossNodesSweep, PacketLossGivesRightResults) {
  run_ranks(placed(kHostRanks, {0, 1, 1, 2}), [](TestRank& self) {
    if (self.rank == 1) self.network->lose(self.node, 0.05);
    barrier(self);
    check_every_kind(self, 3000);
  });
}

void replay_with_pauses(const TestRank& self, const std::vector<Case>& cases) {
  std::deque<CheckedCall> calls;
  for (const Case& spec : cases) calls.emplace_back(self, spec);
  hip::GraphExec graph = capture(self.stream, [&] {
    for (const CheckedCall& call : calls) EXPECT_NCCL(call.start());
  });
  for (int replay = 0; replay < 3; ++replay) {
    for (const CheckedCall& call : calls) call.reset();
    // The proxy has gone to sleep by then, and nothing tells it of the replay.
    std::this_thread::sleep_for(std::chrono::milliseconds(replay == 1 ? 700 : 0));
    EXPECT_HIP(hipGraphLaunch(graph, self.stream));
    EXPECT_NCCL(self.finish());
    for (const CheckedCall& call : calls) call.verify();
  }
  EXPECT_HIP(hipGraphExecDestroy(graph));
}

TEST_F(AcrossNodes, PairsThatFirstAppearUnderCaptureAreConnectedForReplay) {
  run_ranks(placed("p2p", {0, 0, 1, 1}), [](TestRank& self) {
    replay_with_pauses(self, {{.kind = Kind::shift, .count = 9000, .root = 1},
                              {.kind = Kind::all_reduce, .count = 500},
                              {.kind = Kind::shift, .count = 2, .root = 2},
                              {.kind = Kind::all_to_all, .count = 700, .in_place = true}});
  });
}

TEST_F(AcrossNodesSweep, ACardsPoolGrowsUnderCaptureWhenItsPeersOutnumberIt) {
  run_ranks(placed("no-p2p", even_nodes(12, 1)), [](TestRank& self) {
    std::vector<Case> cases{{.kind = Kind::all_to_all, .count = 3}};
    for (int shift = 1; shift < self.size; ++shift)
      cases.push_back({.kind = Kind::shift, .count = 3, .root = shift});
    replay_with_pauses(self, cases);
  });
}

void send_and_leave(const char* rig, ncclResult_t (*leave)(ncclComm_t)) {
  const auto has_left = shared_with_children<std::atomic<bool>>();
  run_ranks(placed(rig, {0, 1}), [&](TestRank& self) {
    const Bytes message(5000, std::byte{7});
    const Buffer buffer(self, self.rank == 0 ? message : Bytes(message.size()));
    // An abort waits only a moment, which a loaded machine may need to open the queue.
    if (leave == ncclCommAbort) check(self, {.kind = Kind::shift, .count = 1, .root = 1});
    if (self.rank == 0) {
      EXPECT_NCCL(ncclSend(buffer.data(), message.size(), ncclUint8, 1, self.comm, self.stream));
      EXPECT_NCCL(self.finish());
      EXPECT_NCCL(leave(std::exchange(self.comm, nullptr)));
      *has_left = true;
      return;
    }
    ASSERT_TRUE(eventually([&] { return has_left->load(); }));
    EXPECT_NCCL(ncclRecv(buffer.data(), message.size(), ncclUint8, 0, self.comm, self.stream));
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(same_bytes(buffer.read(), message));
  });
}

TEST_F(AcrossNodes, ASendNeedsNoRecvAndOutlivesItsSender) {
  for (const char* rig : {kHostRanks, "p2p"}) {
    send_and_leave(rig, ncclCommDestroy);
    send_and_leave(rig, ncclCommAbort);
  }
}

TEST_F(AcrossNodes, AFirstSendToAFrozenRankTimesOutNamingIt) {
  const auto frozen = shared_with_children<std::atomic<int>>();
  run_ranks(placed(kHostRanks, {0, 1}, {{"RISER_TIMEOUT", "5"}, {"NCCL_DEBUG", "none"}}),
            [&](TestRank& self) {
              if (self.rank == 1) {
                excuse_this_child();
                *frozen = getpid();
                EXPECT_EQ(raise(SIGSTOP), 0);
                return;
              }
              ASSERT_TRUE(eventually([&] {
                std::string field;
                std::ifstream stat("/proc/" + std::to_string(*frozen) + "/stat");
                return stat >> field >> field >> field && field == "T";
              }));
              const int number = 1;
              EXPECT_EQ(ncclSend(&number, 1, ncclInt32, 1, self.comm, nullptr), ncclRemoteError);
              EXPECT_THAT(ncclGetLastError(nullptr),
                          testing::ContainsRegex("RISER_TIMEOUT.*rank 1 .*frozen"));
              EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, nullptr)));
            });
}

TEST_F(AcrossNodes, ALoneCardProvesItsHostMemoryAgainstTheCpu) {
  EXPECT_TRUE(unjoined_ranks_pass(
      placed("stale-host", {0, 1}, {{"RISER_TIMEOUT", "6"}, {"NCCL_DEBUG", "none"}}),
      [](TestRank& self, const ncclUniqueId& id) {
        EXPECT_EQ(ncclCommInitRank(&self.comm, self.size, id, self.rank), ncclSystemError);
        EXPECT_THAT(ncclGetLastError(nullptr),
                    testing::HasSubstr("not coherent from rank 0 to its CPU"));
      }));
}

TEST_F(AcrossNodes, RegionsAreRefusedWithTheReason) {
  EXPECT_TRUE(unjoined_ranks_pass(placed(kHostRanks, {0, 1}), [](TestRank& self,
                                                                 const ncclUniqueId& id) {
    Communicator communicator(std::bit_cast<UniqueId>(id), self.rank, self.size, Device::host());
    EXPECT_THAT([&] { Region(communicator, {.bytes = 1 << 20}); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("all its ranks in one node")));
    std::array<int, 1> one{1};
    communicator.all_reduce(one, one);
    EXPECT_EQ(one[0], 2);
  }));
}

}  // namespace
}  // namespace riser::test
