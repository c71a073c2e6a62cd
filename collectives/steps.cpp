#include "collectives/steps.hpp"

#include <algorithm>

namespace riser {

Step reduce_step(int rank, int parent, std::span<const int> children) {
  Step step{.sources = {},
            .targets = {parent == kNoParent ? kBuffer : QueueId{rank, parent}},
            .finishes = parent == kNoParent};
  step.sources.reserve(children.size() + 1);
  for (const int child : children) step.sources.emplace_back(QueueId{child, rank});
  step.sources.push_back(kBuffer);
  return step;
}

Step broadcast_step(int rank, int parent, std::span<const int> children) {
  Step step{.sources = {parent == kNoParent ? kBuffer : QueueId{parent, rank}}, .targets = {}};
  step.targets.reserve(children.size() + 1);
  for (const int child : children) step.targets.emplace_back(QueueId{rank, child});
  step.targets.push_back(kBuffer);
  return step;
}

unsigned queues_among(std::span<const Operand> operands, const Ring* ring) {
  unsigned bits = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] && (ring == nullptr || crosses_nodes(*operands[i], *ring))) bits |= 1U << i;
  }
  return bits;
}

Plan with_lossy_queues(Plan plan, const Ring* ring) {
  for (Step& step : plan.steps) {
    step.lossy_sources = queues_among(step.sources, ring);
    step.lossy_targets = queues_among(step.targets, ring);
  }
  plan.may_be_lossy = true;
  return plan;
}

Step& PlanBuilder::add(int time, int part, Step step) {
  step.part = part;
  step.lag = time / period_;
  order_.emplace_back(time % period_, static_cast<int>(steps_.size()));
  return steps_.emplace_back(std::move(step));
}

void PlanBuilder::add_up_and_down(int part, int up_time, Step up, int down_time, Step down) {
  Step& added = add(up_time, part, std::move(up));
  if (added.finishes) {
    added.targets = std::move(down.targets);
  } else {
    add(down_time, part, std::move(down));
  }
}

Plan PlanBuilder::plan(int parts) && {
  std::ranges::sort(order_);
  Plan plan{.parts = parts, .steps = {}};
  plan.steps.reserve(steps_.size());
  for (const auto& [tick, index] : order_) plan.steps.push_back(std::move(steps_[index]));
  return plan;
}

}  // namespace riser
