// The sum order: the one order in which a node's ranks are summed, and where sums are rounded. It
// depends only on the topology, so plans that follow it give the same bits at every size.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "collectives/plan.hpp"

namespace riser {

/// One rank, or ranks whose sum is rounded before it meets any other's. Those are the ranks behind
/// one link, or else as many as a step can take.
struct SumGroup {
  std::vector<int> ranks;         ///< All below it, in order.
  std::vector<SumGroup> members;  ///< In the order in which they are added.
  /// The time of a byte on the link above it, where the slowest link has 1. Zero without a link.
  double slowness = 0;
  bool is_switch = false;

  [[nodiscard]] bool is_rank() const { return members.empty(); }
  /// Whether any rounding comes before the last.
  [[nodiscard]] bool is_nested() const { return !is_rank() && members.size() < ranks.size(); }
  [[nodiscard]] int place_of(int rank) const {
    return static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
  }
};

/// The group of all ranks. Members go by their lowest ranks, so a flat machine sums in rank order.
SumGroup sum_order_of(const Ring& ring);

/// By ranks, as in "(0 + 1) + (2 + 3)".
std::string describe(const SumGroup& group);

void for_each_group(const SumGroup& group, const std::function<void(const SumGroup&)>& visit);

/// Gives the operand that holds a member's sum, or nothing if this rank has to work that out.
using SumSource = std::function<std::optional<Operand>(const SumGroup& member)>;

/// The steps that sum a group, which must run one after another. The last writes the output.
std::vector<Step> sum_steps(const SumGroup& group, const SumSource& source_of);

}  // namespace riser
