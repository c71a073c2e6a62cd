// Plans across nodes. All traffic is counted from the plans.
#include <gmock/gmock.h>

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "base/environment.hpp"
#include "collectives/schedule.hpp"
#include "collectives/selector.hpp"
#include "tests/plan/proof.hpp"

namespace riser {
namespace {

using test::nodes_of;
using test::sizes_of;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Le;

Ring equal_nodes(int nodes, int size) { return nodes_of(std::vector(nodes, size)); }

/// Equal and uneven nodes, nodes of one and of over eight ranks, mostly with interleaved ranks.
std::vector<Ring> placements(int random_ones) {
  std::mt19937 random(1);
  std::vector<Ring> rings{equal_nodes(2, 1), equal_nodes(3, 1), equal_nodes(9, 1),
                          equal_nodes(2, 8)};
  for (const std::vector<int>& sizes : std::vector<std::vector<int>>{
           {2, 2}, {1, 8}, {3, 5}, {3, 3, 3}, {1, 2, 2, 2}, {9, 4, 12}, {4, 4, 5, 4, 4}})
    rings.push_back(nodes_of(sizes, &random));
  for (int trial = 0; trial < random_ones; ++trial) {
    const int largest = std::array{2, 4, 8, 12, 60}[trial % 5];
    rings.push_back(test::random_nodes(static_cast<int>(2 + random() % 63), largest, random));
  }
  return rings;
}

void prove(const TopoGraph& topo) {
  for (const AlgorithmEntry& entry : algorithms_for(topo.ring))
    EXPECT_TRUE(test::holds_for_every_root(entry, topo));
}

TEST(Nodes, EveryPlanIsProved) {
  for (const Ring& ring : placements(0)) prove({ring});
}

TEST(NodesSweep, EveryPlanIsProvedOnRandomPlacements) {
  for (const Ring& ring : placements(40)) prove({ring});
  prove({equal_nodes(8, 8)});
  prove({equal_nodes(64, 1)});
}

/// The smallest node sets the number of rails, and another's size how their chunks meet there.
TEST(NodesSweep, RailsAreProvedInNodesOfEverySize) {
  for (int smallest = 1; smallest <= 5; ++smallest) {
    for (int largest = smallest; largest <= 20; ++largest) {
      for (const Ring& ring :
           {nodes_of({smallest, largest}), nodes_of({largest, smallest, largest})}) {
        for (const AlgorithmEntry& entry : ring_algorithms_across_nodes())
          ASSERT_TRUE(test::holds_for_every_root(entry, {ring}));
      }
    }
  }
}

AlgorithmEntry entry_for(const Ring& ring, Collective collective, Algorithm algorithm) {
  std::vector<AlgorithmEntry> algorithms = algorithms_for(ring);
  std::erase_if(algorithms, [&](const AlgorithmEntry& entry) {
    return entry.collective != collective || entry.algorithm != algorithm;
  });
  return algorithms.at(0);
}

/// For the plans whose proof takes the square of the ranks in time, and then over a gigabyte.
int ranks_for_long_plans() { return read_variable("RISER_TEST_FULL") ? 4096 : 512; }

void prove_at_scale(const std::function<Ring(int ranks)>& place) {
  const TopoGraph for_trees{place(4096)};
  for (const AlgorithmEntry& entry : tree_algorithms_across_nodes())
    EXPECT_TRUE(test::holds(entry, for_trees, 1234));
  const TopoGraph for_rings{place(ranks_for_long_plans())};
  for (const AlgorithmEntry& entry : ring_algorithms_across_nodes())
    EXPECT_TRUE(test::holds(entry, for_rings, 123, test::Messages::one_that_fills));
}

TEST(ScaleSweep, PlansInNodesOfEightAreProved) {
  prove_at_scale([](int ranks) { return equal_nodes(ranks / 8, 8); });
}

TEST(ScaleSweep, PlansInUnevenNodesAreProved) {
  std::mt19937 random(1);
  prove_at_scale([&](int ranks) { return test::random_nodes(ranks, 16, random); });
}

/// Its plans are the same in any placement.
TEST(ScaleSweep, AllToAllIsProved) {
  const Ring ring = equal_nodes(ranks_for_long_plans() / 8, 8);
  EXPECT_TRUE(test::holds(entry_for(ring, Collective::all_to_all, Algorithm::oneshot), {ring}, 0,
                          test::Messages::one_that_fills));
}

/// In blocks.
struct Load {
  std::vector<double> sent;      ///< By node.
  std::vector<double> received;  ///< By node.
  std::set<int> senders;
};

/// Of a call that is cut as on the host.
Load load_of(const TopoGraph& topo, Collective collective, Algorithm algorithm, int root = 0,
             std::uint64_t block_bytes = 64 << 20) {
  const AlgorithmEntry entry = entry_for(topo.ring, collective, algorithm);
  Load load{std::vector<double>(topo.nodes()), std::vector<double>(topo.nodes()), {}};
  std::vector<double> shares;
  for (int rank = 0; rank < topo.ranks(); ++rank) {
    const Plan plan = entry.build(topo, rank, root);
    if (rank == 0) {
      const Schedule schedule = make_schedule(block_bytes, plan.parts, {1, 256 << 10, 32 << 10});
      shares.resize(plan.parts);
      for (std::uint64_t round = 0; round < schedule.rounds; ++round) {
        for (int part = 0; part < plan.parts; ++part)
          shares[part] +=
              schedule.chunk(0, round, part, 0).bytes / static_cast<double>(block_bytes);
      }
    }
    for (const Step& step : plan.steps) {
      for (const Operand& target : step.targets) {
        if (!target || !crosses_nodes(*target, topo.ring)) continue;
        load.sent[topo.ring.site_of(rank).node] += shares[step.part];
        load.received[topo.ring.site_of(target->reader).node] += shares[step.part];
        load.senders.insert(rank);
      }
    }
  }
  return load;
}

Algorithm chosen(const TopoGraph& topo, Collective collective, std::uint64_t bytes) {
  return AlgorithmSelector(topo, 0, {}).choose(collective, bytes, 0).algorithm;
}

TEST(Nodes, TwoLoneHostRanksShareALargeSumButTwoCardsDoNot) {
  const TopoGraph hosts{equal_nodes(2, 1)};
  EXPECT_EQ(chosen(hosts, Collective::all_reduce, 256 << 10), Algorithm::oneshot);
  EXPECT_EQ(chosen(hosts, Collective::all_reduce, 1 << 20), Algorithm::ring);
  EXPECT_EQ(chosen({hosts.ring, true}, Collective::all_reduce, 64 << 20), Algorithm::oneshot);
}

TEST(Nodes, ALargeAllreduceSendsTheLeastThatItCan) {
  std::vector<Ring> rings = placements(10);
  rings.push_back(equal_nodes(8, 8));
  for (const Ring& ring : rings) {
    for (const auto& [on_cards, through_host] :
         {std::pair{false, true}, {true, true}, {true, false}}) {
      const TopoGraph topo{ring, on_cards, through_host};
      const std::uint64_t bytes = (topo.nodes() <= 9 ? 4 << 20 : 128 << 20) + 1000;
      const Load load = load_of(topo, Collective::all_reduce,
                                chosen(topo, Collective::all_reduce, bytes), 0, bytes);
      const double least = 2.0 * (topo.nodes() - 1) / topo.nodes();
      EXPECT_THAT(load.sent, Each(DoubleNear(least, 0.01 * least))) << sizes_of(ring);
    }
  }
}

TEST(Nodes, TheTreesSendAMessageAtMostTwice) {
  for (const Ring& ring : placements(10)) {
    EXPECT_THAT(load_of({ring}, Collective::all_reduce, Algorithm::tree).sent, Each(Le(2)))
        << sizes_of(ring);
  }
}

TEST(Nodes, TwoNodesSendAnAllreduceOnceAtAnySize) {
  for (const Ring& ring : {equal_nodes(2, 1), equal_nodes(2, 8), nodes_of({1, 3})}) {
    for (std::uint64_t bytes = 8; bytes < 1 << 30; bytes *= 5) {
      const Algorithm algorithm = chosen({ring}, Collective::all_reduce, bytes);
      EXPECT_THAT(load_of({ring}, Collective::all_reduce, algorithm, 0, bytes).sent,
                  Each(DoubleNear(1, 1e-9)));
    }
  }
}

TEST(Nodes, ABroadcastEntersEachNodeOnceAndAReduceLeavesItOnce) {
  for (const Ring& ring : placements(5)) {
    const TopoGraph topo{ring};
    for (int root = 0; root < ring.size(); ++root) {
      std::vector<double> once(topo.nodes(), 1);
      once[ring.site_of(root).node] = 0;
      const auto is_once = testing::Pointwise(DoubleNear(1e-9), once);
      for (const Algorithm algorithm : {Algorithm::ring, Algorithm::tree}) {
        ASSERT_THAT(load_of(topo, Collective::broadcast, algorithm, root).received, is_once);
        ASSERT_THAT(load_of(topo, Collective::reduce, algorithm, root).sent, is_once);
      }
    }
  }
}

TEST(Nodes, OnlyOtherNodesBlocksEnterOrLeaveANode) {
  for (const Ring& ring : placements(10)) {
    const TopoGraph topo{ring};
    std::vector<double> others;
    for (const std::vector<int>& node : ring.nodes()) others.push_back(ring.size() - node.size());
    EXPECT_EQ(load_of(topo, Collective::all_gather, Algorithm::ring).received, others);
    EXPECT_EQ(load_of(topo, Collective::reduce_scatter, Algorithm::ring).sent, others);
    EXPECT_EQ(load_of(topo, Collective::gather, Algorithm::tree).received[0], others[0]);
    EXPECT_EQ(load_of(topo, Collective::scatter, Algorithm::tree).sent[0], others[0]);
  }
}

TEST(Nodes, RanksShareTheirNodesNetworkWork) {
  const TopoGraph topo{equal_nodes(3, 8)};
  for (const Collective collective :
       {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter})
    EXPECT_EQ(load_of(topo, collective, Algorithm::ring).senders.size(), 3 * 4);
}

/// When a call ends, if data and credits take one unit over the network, and all else no time.
class NetworkClock {
 public:
  NetworkClock(const TopoGraph& topo, const AlgorithmEntry& entry, int rounds) : ring_(topo.ring) {
    for (int rank = 0; rank < ring_.size(); ++rank) {
      const Plan plan = entry.build(topo, rank, 0);
      std::deque<Step>& steps = ranks_.emplace_back().steps;
      for (int iteration = 0; iteration < rounds + plan.max_lag(); ++iteration) {
        std::ranges::copy_if(plan.steps, std::back_inserter(steps), [&](const Step& step) {
          return iteration >= step.lag && iteration - step.lag < rounds;
        });
      }
    }
    for (bool moved = true; moved;) {
      moved = false;
      for (Rank& rank : ranks_) {
        for (; !rank.steps.empty() && run(rank.steps.front(), rank.time); moved = true)
          rank.steps.pop_front();
      }
    }
  }

  [[nodiscard]] int end() const { return std::ranges::max_element(ranks_, {}, &Rank::time)->time; }
  /// Over the busiest network queue.
  [[nodiscard]] int chunks() const { return chunks_; }

 private:
  struct Rank {
    std::deque<Step> steps;
    int time = 0;
  };

  /// When each message and each credit arrives.
  struct Queue {
    std::deque<int> messages;
    std::deque<int> credits = std::deque(kMinQueueSlots, 0);
    int written = 0;
  };

  bool run(const Step& step, int& time) {
    std::vector<std::pair<QueueId, bool>> ends;
    for (const auto* side : {&step.sources, &step.targets}) {
      for (const Operand& operand : *side) {
        if (operand) ends.emplace_back(*operand, side == &step.targets);
      }
    }
    for (const auto& [id, writes] : ends) {
      const std::deque<int>& awaited = writes ? queues_[id].credits : queues_[id].messages;
      if (awaited.empty()) return false;
      time = std::max(time, awaited.front());
    }
    for (const auto& [id, writes] : ends) {
      Queue& queue = queues_[id];
      const bool crosses = crosses_nodes(id, ring_);
      (writes ? queue.credits : queue.messages).pop_front();
      (writes ? queue.messages : queue.credits).push_back(time + (crosses ? 1 : 0));
      if (writes && crosses) chunks_ = std::max(chunks_, ++queue.written);
    }
    return true;
  }

  Ring ring_;
  std::vector<Rank> ranks_;
  std::map<QueueId, Queue> queues_;
  int chunks_ = 0;
};

TEST(Nodes, NetworkQueuesMoveAsMuchAsTheirSlotsAllow) {
  for (const Ring& ring : placements(0)) {
    const TopoGraph topo{ring};
    for (const AlgorithmEntry& entry : algorithms_for(ring)) {
      const NetworkClock shorter(topo, entry, 8);
      const NetworkClock longer(topo, entry, 16);
      int chunks = longer.chunks() - shorter.chunks();
      if (entry.collective == Collective::all_gather ||
          entry.collective == Collective::reduce_scatter) {
        // These take as long as if every node had as many blocks on a rail as the largest.
        const int layers =
            static_cast<int>(divide_up(ring.largest_node(), std::min(ring.smallest_node(), 4)));
        chunks = 8 * entry.build(topo, 0, 0).parts * layers * (topo.nodes() - 1);
      }
      // The slots once in a round trip of two units.
      EXPECT_GE(2 * chunks, kMinQueueSlots * (longer.end() - shorter.end()))
          << name_of(entry.collective) << " by " << name_of(entry.algorithm) << " on "
          << sizes_of(ring);
    }
  }
}

TEST(Nodes, ASmallAllreduceCrossesOnceAmongFewNodesAndTakesTheTreesAmongMany) {
  const auto crossings = [](const TopoGraph& topo) {
    const Algorithm algorithm = chosen(topo, Collective::all_reduce, 8);
    return NetworkClock(topo, entry_for(topo.ring, Collective::all_reduce, algorithm), 1).end();
  };
  for (const bool on_cards : {false, true}) {
    for (const Ring& ring :
         {equal_nodes(2, 1), equal_nodes(4, 1), equal_nodes(4, 8), nodes_of({1, 20})})
      EXPECT_EQ(crossings({ring, on_cards}), 1) << sizes_of(ring);
    EXPECT_EQ(crossings({equal_nodes(8, 8), on_cards}), 6);
    EXPECT_EQ(chosen({equal_nodes(32, 2), on_cards}, Collective::broadcast, 8), Algorithm::tree);
    EXPECT_EQ(chosen({equal_nodes(32, 2), on_cards}, Collective::broadcast, 1 << 26),
              Algorithm::ring);
  }
}

/// Checks that both ends of each eager queue list it. Gives any rank's most peers and queues.
std::array<std::size_t, 2> most_eager(const TopoGraph& topo) {
  std::array<std::size_t, 2> most{};
  std::map<QueueId, int> listed;
  for (int rank = 0; rank < topo.ranks(); ++rank) {
    const std::vector<QueueId> queues = AlgorithmSelector(topo, rank, {}).eager_queues();
    std::set<int> peers;
    for (const QueueId& queue : queues) {
      EXPECT_TRUE(crosses_nodes(queue, topo.ring));
      peers.insert(queue.writer == rank ? queue.reader : queue.writer);
      ++listed[queue];
    }
    most = {std::max(most[0], peers.size()), std::max(most[1], queues.size())};
  }
  EXPECT_THAT(listed, Each(testing::Pair(testing::_, 2)));
  return most;
}

TEST(NodesSweep, ARanksEagerQueuesDoNotGrowWithTheJob) {
  std::vector<Ring> rings = placements(25);
  for (const Ring& ring : {equal_nodes(8, 8), equal_nodes(64, 1), equal_nodes(16, 8)})
    rings.push_back(ring);
  for (int size = 2; size <= 6; ++size) {
    for (int lone = 0; lone < 4; ++lone) {
      std::vector<int> sizes(4, size);
      sizes[lone] = 1;
      rings.push_back(nodes_of(sizes));
    }
  }
  for (const Ring& ring : rings) {
    const bool few = ring.nodes().size() <= 4;
    EXPECT_THAT(most_eager({ring}), ElementsAre(Le(few ? 10 : 6), Le(few ? 15 : 10)))
        << sizes_of(ring);
  }
  EXPECT_THAT(most_eager({equal_nodes(2, 1)}), ElementsAre(1, 2));
  EXPECT_THAT(most_eager({equal_nodes(1, 8)}), ElementsAre(0, 0));
}

TEST(Nodes, EveryCollectiveIsOfferedWithSimpleWhateverTheSettings) {
  Settings settings;
  settings.protocols.fill(Selection<Protocol>::only(Protocol::ll));
  for (const Algorithm algorithm : all_values<Algorithm>()) {
    settings.algorithm = algorithm;
    const AlgorithmSelector selector({equal_nodes(5, 2), true, false}, 3, settings);
    const Preferences choices = selector.choices_by_size();
    EXPECT_EQ(choices.size(), 8);
    for (const auto& [collective, ranges] : choices)
      EXPECT_THAT(ranges, Each(testing::Field(&Preference::protocol, Protocol::simple)));
    EXPECT_EQ(selector.choose(Collective::send, 8, 0).protocol, Protocol::simple);
    EXPECT_TRUE(selector.plans()[selector.choose(Collective::all_reduce, 8, 0).plan].takes_bias);
  }
}

TEST(Nodes, QueuesStayInsideTheirNode) {
  const Ring ring = test::ring_in_nodes({0, 1, 0, 2, 0, 1});
  EXPECT_THAT(readers_of({2, kEveryone}, ring), ElementsAre(4, 0));
  EXPECT_THAT(node_queues(ring, 3), testing::IsEmpty());
  EXPECT_THAT(
      node_queues(ring, 5),
      ElementsAre(QueueId{1, kEveryone}, QueueId{1, 5}, QueueId{1, 5, Traffic::point_to_point},
                  QueueId{5, kEveryone}, QueueId{5, 1}, QueueId{5, 1, Traffic::point_to_point}));
}

}  // namespace
}  // namespace riser
