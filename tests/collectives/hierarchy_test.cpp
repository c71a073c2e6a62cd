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
      if (entry.algorithm == Algorithm::ring || ring.size() > entry.max_ranks) continue;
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
        const int socket = ring.site_of(pair.first).branch.front();
        if (socket != ring.site_of(pair.second).branch.front()) leaving.at(socket) += messages;
      }
      EXPECT_THAT(leaving, testing::Each(testing::DoubleNear(1, 1e-9))) << cards;
    }
  }
}

/// The most messages that cross a link one way: that of each switch, and then that of any card.
std::vector<double> loads_of(const Ring& ring) {
  std::map<std::pair<int, bool>, double> by_way;
  std::vector<double> cards(2 * ring.size());
  for (const auto& [pair, messages] : traffic_of(ring, false)) {
    const int from = ring.site_of(pair.first).branch.front();
    const int to = ring.site_of(pair.second).branch.front();
    by_way[{from, true}] += from != to ? messages : 0;
    by_way[{to, false}] += from != to ? messages : 0;
    cards[2 * pair.first] += messages;
    cards[2 * pair.second + 1] += messages;
  }
  std::vector<double> loads(by_way.size() / 2);
  for (const auto& [way, messages] : by_way) {
    double& load = loads[std::distance(by_way.begin(), by_way.find(way)) / 2];
    load = std::max(load, messages);
  }
  loads.push_back(std::ranges::max(cards));
  return loads;
}

/// Each card has 16 GB/s.
Ring switches_of(const std::vector<int>& sizes, const std::vector<double>& uplinks) {
  Topology topology;
  for (std::size_t group = 0; group < sizes.size(); ++group) {
    for (int card = 0; card < sizes[group]; ++card) {
      topology.places.push_back(
          {{{formatted("{:02}", group), PartKind::pcie_switch, uplinks[group % uplinks.size()]},
            {formatted("{:02}.{:02}", group, card), PartKind::gpu, 16}},
           0,
           0,
           ""});
    }
  }
  topology.p2p_obstacles.assign(topology.places.size(),
                                std::vector<std::string>(topology.places.size()));
  return ring_of(topology);
}

TEST(Hierarchy, EqualSwitchesLoadEveryLinkTheLeast) {
  for (int switches = 2; switches <= 8; ++switches) {
    for (int cards = 2; switches * cards <= 16; ++cards) {
      std::vector<double> least(switches, 2.0 * (switches - 1) / switches);
      least.push_back(2.0 * (switches * cards - 1) / (switches * cards));
      EXPECT_THAT(loads_of(switches_of(std::vector(switches, cards), {8})),
                  testing::Pointwise(testing::DoubleNear(1e-9), least))
          << switches << " of " << cards;
    }
  }
}

TEST(Hierarchy, TwoSwitchesOfAnySizesSendEachOtherOneMessage) {
  for (int first = 1; first < 16; ++first) {
    for (int second = std::max(first, 2); first + second <= 16; ++second) {
      EXPECT_THAT(loads_of(switches_of({first, second}, {8})),
                  testing::ElementsAre(testing::DoubleNear(1, 1e-9), testing::DoubleNear(1, 1e-9),
                                       testing::Le(2.2)))
          << first << " and " << second;
    }
  }
}

TEST(Hierarchy, ANarrowLinkCarriesOneMessage) {
  for (const std::vector<int>& sizes :
       {std::vector{1, 1, 1}, {1, 1, 1, 1}, {2, 1, 1}, {1, 2, 2}, {3, 4, 4, 4}}) {
    EXPECT_NEAR(loads_of(switches_of(sizes, {4, 16, 16, 16})).front(), 1, 1e-9)
        << testing::PrintToString(sizes);
  }
}

TEST(Hierarchy, AFlatMachineLoadsItsCardsLittleMoreThanARing) {
  for (int cards = 2; cards <= 32; ++cards) {
    const double least = 2.0 * (cards - 1) / cards;
    EXPECT_LE(loads_of(switches_of({cards}, {16})).back(),
              (cards <= kMaxDirectRanks ? 1 + 1e-9 : 1.13) * least)
        << cards;
  }
}

/// Of every output, over several rounds.
std::set<std::string> orders_of(const AlgorithmEntry& entry, const TopoGraph& topo) {
  const Verifier plans(topo.ring, [&](int rank) { return entry.build(topo, rank, 0); });
  return plans.sum_orders({entry.collective, 0, 2 * plans.parts() + 1});
}

TEST(SumOrder, FollowsSwitchesAndSocketsAndIsElseThatOfTheRanks) {
  EXPECT_EQ(describe(sum_order_of(switches_of({4}, {16}))), "0 + 1 + 2 + 3");
  EXPECT_EQ(describe(sum_order_of(switches_of({2, 1, 3}, {16}))), "(0 + 1) + 2 + (3 + 4 + 5)");
  EXPECT_EQ(describe(sum_order_of(sockets_of({2, 2}))), "(0 + 2) + (1 + 3)");
  EXPECT_EQ(describe(sum_order_of(switches_of({9}, {16}))),
            "(0 + 1 + 2 + 3 + 4) + (5 + 6 + 7 + 8)");
}

TEST(SumOrder, IsThatOfEveryPlanThatMayBeChosen) {
  std::vector<Ring> rings = machines();
  for (const int cards : {1, 2, 3, 8, 9, 13, 16, 17, 33, 64, 65})
    rings.push_back(switches_of({cards}, {16}));
  rings.push_back(switches_of({1, 9, 2, 20}, {4, 16}));
  for (const Ring& ring : rings) {
    const TopoGraph topo{ring};
    for (const Collective collective : {Collective::all_reduce, Collective::reduce_scatter}) {
      for (const AlgorithmEntry& entry : algorithms_for(collective, ring, {})) {
        ASSERT_TRUE(test::holds(entry, topo, 0));
        ASSERT_THAT(orders_of(entry, topo), testing::ElementsAre(describe(topo.sum_order)))
            << name_of(collective) << " by " << name_of(entry.algorithm);
      }
    }
  }
}

TEST(SumOrderSweep, HoldsForTheMostRanks) {
  const TopoGraph topo{switches_of({kMaxRanks}, {16})};
  for (const AlgorithmEntry& entry : hierarchical_algorithms())
    EXPECT_THAT(orders_of(entry, topo), testing::ElementsAre(describe(topo.sum_order)));
}

TEST(SumOrder, IsOneUnderAPinnedTreeAcrossNodesToo) {
  Settings pinned;
  pinned.algorithms.fill({Selection<Algorithm>::only(Algorithm::ring).bits |
                          Selection<Algorithm>::only(Algorithm::tree).bits});
  pinned.algorithms[static_cast<std::size_t>(Collective::all_reduce)] =
      Selection<Algorithm>::only(Algorithm::tree);
  pinned.max_channels = 1;
  std::vector<Ring> rings = machines();
  std::mt19937 random(2);
  for (int ranks = 2; ranks <= 40; ++ranks) rings.push_back(test::random_nodes(ranks, 9, random));
  for (const Ring& ring : rings) {
    const TopoGraph topo = shaped_by({ring}, pinned);
    std::set<std::string> orders;
    for (const Collective collective : {Collective::all_reduce, Collective::reduce_scatter}) {
      for (const AlgorithmEntry& entry : algorithms_for(collective, ring, pinned)) {
        ASSERT_TRUE(test::holds(entry, topo, 0));
        orders.merge(orders_of(entry, topo));
      }
    }
    ASSERT_THAT(orders, testing::SizeIs(1)) << test::sizes_of(ring);
    for (const AlgorithmEntry& entry : algorithms_for(ring)) {
      if (entry.algorithm != Algorithm::tree) continue;
      ASSERT_TRUE(test::holds(entry, topo, ring.size() / 2));
    }
  }
}

}  // namespace
}  // namespace riser
