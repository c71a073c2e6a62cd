// Plans on machines with switches and sockets.
#include <gmock/gmock.h>

#include <map>
#include <numeric>

#include "collectives/double_tree.hpp"
#include "collectives/selector.hpp"
#include "comm/routing.hpp"
#include "perf/random_machine.hpp"
#include "tests/plan/proof.hpp"

namespace riser {
namespace {

/// Ranks dealt to the sockets in turn, so that rank order is no help.
Ring sockets_of(std::vector<int> sizes) {
  Topology topology;
  while (std::ranges::max(sizes) > 0) {
    for (int socket = 0; socket < std::ssize(sizes); ++socket) {
      if (sizes[socket]-- > 0)
        topology.places.push_back(
            {{{std::to_string(socket), PartKind::socket}}, socket, socket, ""});
    }
  }
  topology.p2p_obstacles.assign(topology.places.size(),
                                std::vector<std::string>(topology.places.size()));
  return ring_of(topology);
}

/// Pairs of pairs of pairs, whose roots would gather a child at every level.
Ring halved_again_and_again(int levels) {
  std::vector<int> order(1 << levels);
  std::iota(order.begin(), order.end(), 0);
  std::vector<Site> sites(order.size());
  for (const int rank : order) {
    for (int level = levels - 1; level > 0; --level)
      sites[rank].branch.push_back((rank + (1 << levels)) >> level);
  }
  return Ring(order, sites);
}

std::vector<Ring> machines() {
  std::vector<Ring> rings{sockets_of({2, 2, 2, 2}), sockets_of({1, 1, 1}), sockets_of({3, 2, 2})};
  for (int first = 1; first < kMaxDirectRanks; ++first) {
    for (int second = 1; first + second <= kMaxDirectRanks; ++second)
      rings.push_back(sockets_of({first, second}));
  }
  std::mt19937 random(1);
  for (int trial = 0; trial < 60; ++trial)
    rings.push_back(ring_of(test::random_topology(2 + trial % 15, trial % 2 * 0.3, random)));
  return rings;
}

TEST(Hierarchy, EveryPlanIsProved) {
  for (const Ring& ring : machines()) {
    for (const AlgorithmEntry& entry : all_algorithms()) {
      const bool has_tree =
          entry.algorithm == Algorithm::tree || entry.algorithm == Algorithm::twoshot;
      if (!has_tree || ring.size() > entry.max_ranks) continue;
      ASSERT_TRUE(test::holds_for_every_root(entry, {ring}));
    }
  }
  for (const AlgorithmEntry& entry : tree_algorithms())
    EXPECT_TRUE(test::holds(entry, {halved_again_and_again(8)}, 255));
}

TEST(Hierarchy, TheRanksUnderEachPartAreOneSubtree) {
  std::vector<Ring> rings = machines();
  rings.push_back(halved_again_and_again(8));
  for (const Ring& ring : rings) {
    for (const Tree& tree : double_binary_tree(ring)) {
      std::map<int, int> ways_out;
      for (int rank = 0; rank < ring.size(); ++rank) {
        const int parent = tree.parent(rank);
        for (const int part : ring.site_of(rank).branch)
          ways_out[part] +=
              parent == kNoParent || std::ranges::count(ring.site_of(parent).branch, part) == 0;
      }
      EXPECT_THAT(ways_out, testing::Each(testing::Pair(testing::_, 1)));
    }
  }
}

/// Messages that the default allreduce of 4 MiB writes, by writer and reader.
std::map<std::pair<int, int>, double> traffic_of(const Ring& ring, bool through_host) {
  std::map<std::pair<int, int>, double> traffic;
  for (int rank = 0; rank < ring.size(); ++rank) {
    const AlgorithmSelector selector({ring, true, through_host}, rank, {});
    const Plan& plan = selector.plans()[selector.choose(Collective::all_reduce, 4 << 20, 0).plan];
    for (const Step& step : plan.steps) {
      for (const Operand& target : step.targets) {
        for (const int reader : target ? readers_of(*target, ring) : std::vector<int>())
          traffic[{rank, reader}] += 1.0 / plan.parts;
      }
    }
  }
  return traffic;
}

TEST(Hierarchy, EqualSocketsSendEachOtherOneMessage) {
  for (int cards = 1; cards <= 4; ++cards) {
    for (const bool through_host : {false, true}) {
      const Ring ring = sockets_of({cards, cards});
      std::array<double, 2> leaving{};
      for (const auto& [pair, messages] : traffic_of(ring, through_host)) {
        const int socket = ring.site_of(pair.first).socket;
        if (socket != ring.site_of(pair.second).socket) leaving.at(socket) += messages;
      }
      EXPECT_THAT(leaving, testing::Each(testing::DoubleNear(1, 1e-9))) << cards;
    }
  }
}

TEST(Hierarchy, NoCardCarriesMoreThanItMust) {
  for (const Ring& ring : machines()) {
    for (const bool through_host : {false, true}) {
      if (ring.size() > kMaxDirectRanks) continue;
      std::vector<double> ways(2 * ring.size());
      for (const auto& [pair, messages] : traffic_of(ring, through_host)) {
        ways[2 * pair.first] += messages;
        ways[2 * pair.second + 1] += messages;
      }
      EXPECT_NEAR(std::ranges::max(ways), 2.0 * (ring.size() - 1) / ring.size(), 1e-9)
          << ring.size();
    }
  }
}

}  // namespace
}  // namespace riser
