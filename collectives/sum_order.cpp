#include "collectives/sum_order.hpp"

#include <utility>

#include "base/format.hpp"
#include "base/vocabulary.hpp"

namespace riser {
namespace {

SumGroup group_of(std::vector<SumGroup> members) {
  // Equal sizes keep the ranks' loads even.
  while (members.size() > kMaxDirectRanks) {
    const std::size_t count = divide_up(members.size(), kMaxDirectRanks);
    std::vector<SumGroup> fewer;
    fewer.reserve(count);
    const auto start_of = [&](std::size_t index) {
      return members.begin() +
             static_cast<std::ptrdiff_t>(divide_up(index * members.size(), count));
    };
    for (std::size_t index = 0; index < count; ++index)
      fewer.push_back(group_of({start_of(index), start_of(index + 1)}));
    members = std::move(fewer);
  }
  SumGroup group{{}, std::move(members)};
  for (const SumGroup& member : group.members)
    group.ranks.insert(group.ranks.end(), member.ranks.begin(), member.ranks.end());
  return group;
}

class OrderBuilder {
 public:
  explicit OrderBuilder(const Ring& ring) : ring_(ring) {
    for (int rank = 0; rank < ring.size(); ++rank) {
      const std::vector<Uplink>& links = ring.site_of(rank).uplinks;
      if (!links.empty()) usual_gbs_ = std::max(usual_gbs_, links.back().gbs);
    }
    if (usual_gbs_ == 0) usual_gbs_ = 1;
  }

  /// For ranks, in rising order, that share their first `depth` uplinks.
  [[nodiscard]] SumGroup build(const std::vector<int>& ranks, std::size_t depth) const {
    const std::vector<Uplink>& links = ring_.site_of(ranks.front()).uplinks;
    if (ranks.size() == 1 && depth == links.size())
      return {ranks, {}, depth == 0 || !links.back().is_pcie ? 1 / usual_gbs_ : 0};
    std::vector<SumGroup> members;
    const auto next_part = [&](int rank) {
      const std::vector<Uplink>& own = ring_.site_of(rank).uplinks;
      return depth < own.size() ? std::optional(own[depth].part) : std::nullopt;
    };
    for (const std::vector<int>& below : split_by_part(ranks, next_part)) {
      const std::vector<Uplink>& own = ring_.site_of(below.front()).uplinks;
      SumGroup& member = members.emplace_back(build(below, std::min(depth + 1, own.size())));
      if (depth == own.size()) continue;
      const Uplink& link = own[depth];
      member.slowness = std::max(member.slowness, 1 / (link.gbs > 0 ? link.gbs : usual_gbs_));
      member.is_switch = link.is_pcie && !member.is_rank();
    }
    return members.size() == 1 ? std::move(members.front()) : group_of(std::move(members));
  }

 private:
  const Ring& ring_;
  double usual_gbs_ = 0;  ///< For links of unknown speed: that of the fastest card's.
};

void divide_slowness(SumGroup& group, double slowest) {
  group.slowness /= slowest;
  for (SumGroup& member : group.members) divide_slowness(member, slowest);
}

/// The result goes to `target`, and scratch memory is free from `first_free` on.
void add_sum_steps(std::vector<Step>& steps, const SumGroup& group, const SumSource& source_of,
                   const Operand& target, int first_free) {
  Step step{.sources = {}, .targets = {target}};
  for (const SumGroup& member : group.members) {
    const std::optional<Operand> given = source_of(member);
    if (given && *given && member.is_rank()) step.peer_inputs |= 1U << step.sources.size();
    step.sources.push_back(given.value_or(Operand::scratch(first_free)));
    if (!given) add_sum_steps(steps, member, source_of, step.sources.back(), first_free++);
  }
  if (group.is_rank()) step.sources.push_back(kBuffer);
  steps.push_back(std::move(step));
}

}  // namespace

SumGroup sum_order_of(const Ring& ring) {
  std::vector<int> ranks = ring.nodes().front();
  std::ranges::sort(ranks);
  SumGroup all = OrderBuilder(ring).build(ranks, 0);
  all.slowness = 0;  // Nothing leaves it.
  double slowest = 0;
  for_each_group(all, [&](const SumGroup& group) { slowest = std::max(slowest, group.slowness); });
  if (slowest > 0) divide_slowness(all, slowest);
  return all;
}

std::string describe(const SumGroup& group) {
  if (group.is_rank()) return std::to_string(group.ranks.front());
  std::vector<std::string> terms;
  terms.reserve(group.members.size());
  for (const SumGroup& member : group.members)
    terms.push_back(member.is_rank() ? describe(member) : formatted("({})", describe(member)));
  return join(terms, " + ");
}

void for_each_group(const SumGroup& group, const std::function<void(const SumGroup&)>& visit) {
  visit(group);
  for (const SumGroup& member : group.members) for_each_group(member, visit);
}

std::vector<Step> sum_steps(const SumGroup& group, const SumSource& source_of) {
  std::vector<Step> steps;
  add_sum_steps(steps, group, source_of, kBuffer, 0);
  return steps;
}

}  // namespace riser
