#include "collectives/leaders.hpp"

#include <numeric>
#include <ranges>
#include <tuple>

#include "collectives/steps.hpp"

namespace riser {
namespace {

/// Each part costs every rank two steps.
constexpr int kMostParts = 16;
constexpr double kLeastGain = 0.002;

}  // namespace

Leaders::Leaders(const SumGroup& all, int pieces, bool ends_at_owner)
    : all_(&all), pieces_(pieces), ends_at_owner_(ends_at_owner) {
  assign(all, std::vector(pieces, -1));
}

Leaders Leaders::of_parts(const SumGroup& all) {
  Leaders best(all, 1, false);
  for (int parts = 2; parts <= kMostParts; ++parts) {
    if (Leaders more(all, parts, false); more.score() < (1 - kLeastGain) * best.score())
      best = std::move(more);
  }
  return best;
}

Leaders Leaders::of_blocks(const SumGroup& all) {
  return {all, static_cast<int>(all.ranks.size()), true};
}

/// `further` has, for each piece, the crossings of the group's link beyond one. A member that leads
/// has those too, and one for each other member. The heaviest pieces are dealt out first, each to
/// the member whose link then takes the least time.
void Leaders::assign(const SumGroup& group, const std::vector<int>& further) {
  Share& share = shares_[&group];
  share.further_crossings = std::reduce(further.begin(), further.end());
  share.leaders.assign(pieces_, group.ranks.front());
  if (group.is_rank()) return;

  const int members = static_cast<int>(group.members.size());
  std::vector<int> order(pieces_);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int piece) { return std::pair(-further[piece], piece); });
  std::vector<int> chosen(pieces_);
  std::vector<int> loads(members, pieces_);
  std::vector<int> turns(members);
  std::vector below(members, std::vector(pieces_, 0));
  for (const int piece : order) {
    const int added = further[piece] + members - 1;
    const int index = std::ranges::min(std::views::iota(0, members), {}, [&](int each) {
      const SumGroup& member = group.members[each];
      const bool has_owner = ends_at_owner_ && std::ranges::count(member.ranks, piece) != 0;
      return std::tuple(!has_owner, added == 0 ? 0 : (loads[each] + added) * member.slowness,
                        loads[each], turns[each]);
    });
    chosen[piece] = index;
    loads[index] += below[index][piece] = added;
    ++turns[index];
  }
  for (int index = 0; index < members; ++index) assign(group.members[index], below[index]);
  for (const int piece : order) share.leaders[piece] = of(group.members[chosen[piece]], piece);
}

/// The time of the busiest link. The ranks' own loads count too, since speeds may be misreported.
double Leaders::score() const {
  double time = 0;
  double load = 0;
  for (const auto& [group, share] : shares_) {
    time = std::max(time, crossings(*group) * group->slowness);
    if (group->is_rank()) load = std::max(load, crossings(*group));
  }
  return time + load / 4;
}

std::vector<std::vector<int>> Leaders::parents() const {
  std::vector parents(pieces_, std::vector(all_->ranks.size(), kNoParent));
  for (const auto& [group, share] : shares_) {
    for (const SumGroup& member : group->members) {
      const std::vector<int>& children = shares_.at(&member).leaders;
      for (int piece = 0; piece < pieces_; ++piece) {
        if (children[piece] != share.leaders[piece])
          parents[piece][children[piece]] = share.leaders[piece];
      }
    }
  }
  return parents;
}

}  // namespace riser
