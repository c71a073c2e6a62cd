// One round of each plan that may be lossy, on values that remember where they were coded.
#include <deque>
#include <map>

#include "collectives/selector.hpp"
#include "tests/plan/proof.hpp"

namespace riser::test {
namespace {

struct TracedValue {
  std::string text;
  std::map<int, int> codings{};  ///< By node, the most that any contribution has had.
  bool is_coded = false;
};

class LossyTrace {
 public:
  LossyTrace(const AlgorithmEntry& entry, const TopoGraph& topo)
      : ring_(topo.ring), collective_(entry.collective) {
    std::vector<std::deque<Step>> steps;
    for (int rank = 0; rank < topo.ranks(); ++rank) {
      const Plan plan = entry.build(topo, rank, topo.ranks() - 1);
      EXPECT_TRUE(plan.may_be_lossy);
      std::deque<Step>& own = steps.emplace_back();
      for (int lag = 0; lag <= plan.max_lag(); ++lag)
        std::ranges::copy_if(plan.steps, std::back_inserter(own),
                             [&](const Step& step) { return step.lag == lag; });
    }
    for (bool moved = true; std::exchange(moved, false);) {
      for (int rank = 0; rank < topo.ranks(); ++rank) {
        for (; !steps[rank].empty() && run(rank, steps[rank].front()); moved = true)
          steps[rank].pop_front();
      }
    }
    EXPECT_TRUE(std::ranges::all_of(steps, &std::deque<Step>::empty));
  }

 private:
  bool run(int rank, const Step& step) {
    const auto is_late = [&](const Operand& source) {
      return source && queues_[{*source, rank}].empty();
    };
    if (std::ranges::any_of(step.sources, is_late)) return false;
    TracedValue sum;
    for (std::size_t i = 0; i < step.sources.size(); ++i) {
      const TracedValue value = take(rank, step.sources[i]);
      EXPECT_EQ(value.is_coded, (step.lossy_sources >> i & 1) != 0);
      sum.text += value.text;
      for (const auto& [node, count] : value.codings)
        sum.codings[node] = std::max(sum.codings[node], count);
    }
    if (step.lossy_targets != 0 && (step.sources.size() > 1 || step.lossy_sources == 0)) {
      sum.text = "(" + sum.text + ")";
      EXPECT_LE(++sum.codings[ring_.site_of(rank).node], 2);
    }
    for (std::size_t i = 0; i < step.targets.size(); ++i) {
      sum.is_coded = (step.lossy_targets >> i & 1) != 0;
      give(rank, step, step.targets[i], sum);
    }
    return true;
  }

  TracedValue take(int rank, const Operand& source) {
    if (const auto index = source.scratch_index()) return scratch_.at({rank, *index});
    if (!source) return {std::to_string(rank) + " "};
    std::deque<TracedValue>& queue = queues_.at({*source, rank});
    const TracedValue value = queue.front();
    queue.pop_front();
    return value;
  }

  void give(int rank, const Step& step, const Operand& target, const TracedValue& value) {
    if (const auto index = target.scratch_index()) {
      scratch_[{rank, *index}] = value;
    } else if (target) {
      for (const int reader : readers_of(*target, ring_))
        queues_[{*target, reader}].push_back(value);
    } else {
      EXPECT_FALSE(value.is_coded || value.codings.empty());
      if (collective_ != Collective::all_reduce) return;
      EXPECT_EQ(value.text, results_.try_emplace(step.part, value.text).first->second);
    }
  }

  const Ring& ring_;
  Collective collective_;
  std::map<std::pair<QueueId, int>, std::deque<TracedValue>> queues_;
  std::map<std::pair<int, int>, TracedValue> scratch_;
  std::map<int, std::string> results_;
};

TEST(LossyPlans, CodeAValueAtMostTwiceInANodeAndGiveAllRanksOneResult) {
  for (const std::vector<int>& sizes : std::vector<std::vector<int>>{
           {2}, {3}, {5}, {8}, {9}, {20}, {70}, {1, 1}, {2, 3}, {1, 4, 2}, {5, 5, 6, 4, 9}}) {
    const TopoGraph topo{nodes_of(sizes)};
    std::set<Collective> served;
    for (const AlgorithmEntry& entry : algorithms_for(topo.ring)) {
      if (!entry.build(topo, 0, 0).may_be_lossy) continue;
      SCOPED_TRACE(std::string(name_of(entry.collective)) + " by " +
                   std::string(name_of(entry.algorithm)) + " on " + sizes_of(topo.ring));
      const LossyTrace trace(entry, topo);
      served.insert(entry.collective);
    }
    EXPECT_TRUE(served.contains(Collective::all_reduce) &&
                served.contains(Collective::reduce_scatter));
  }
}

}  // namespace
}  // namespace riser::test
