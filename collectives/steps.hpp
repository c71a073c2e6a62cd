// What the algorithms that send chunks up and down trees are made of. A chain is a tree too.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "collectives/plan.hpp"

namespace riser {

inline constexpr int kNoParent = -1;

/// Chunks that a plan keeps on their way over a network queue. Half of the slots carry data while
/// the other half's credits return, which is the most that one round trip allows.
inline constexpr int kChunksInFlight = kMinQueueSlots / 2;

/// Adds this rank's input to what its children send, and hands it up, or at the root, keeps it.
Step reduce_step(int rank, int parent, std::span<const int> children);

/// Takes the finished chunk, from the parent or else the input, keeps it and hands it down.
Step broadcast_step(int rank, int parent, std::span<const int> children);

/// A bit for each operand that is a queue. With a ring, only for those between its nodes.
unsigned queues_among(std::span<const Operand> operands, const Ring* ring = nullptr);

/// The plan, with those queues of all its steps marked as lossy.
Plan with_lossy_queues(Plan plan, const Ring* ring = nullptr);

/// Makes a plan from steps that each have a time on a clock that all ranks share, on which a round
/// starts every `period` ticks. The times only give the steps their order and their lags.
///
/// Such plans cannot deadlock if every rank adds its steps in one order, all messages of a queue
/// take equally long, and no stretch of that length, with both its ends, sees more of them written
/// than the queue has slots.
class PlanBuilder {
 public:
  explicit PlanBuilder(int period = 1) : period_(period) {}

  /// The step stays where it is until the next is added.
  Step& add(int time, int part, Step step);
  /// One part's way up and down. At the root they are one step.
  void add_up_and_down(int part, int up_time, Step up, int down_time, Step down);

  [[nodiscard]] Plan plan(int parts) &&;

 private:
  int period_;
  std::vector<Step> steps_;
  std::vector<std::pair<int, int>> order_;  ///< Each step's tick in its period, and its index.
};

}  // namespace riser
