#include "comm/calibration/crossovers.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace riser {
namespace {

CallTime time_at(const Curve& curve, std::uint64_t bytes) {
  const auto found = curve.times.find(bytes);
  return found != curve.times.end() ? found->second : CallTime{HUGE_VAL, HUGE_VAL};
}

const Curve& fastest_at(const std::vector<Curve>& curves, std::uint64_t bytes) {
  return *std::ranges::min_element(
      curves, {}, [&](const Curve& curve) { return time_at(curve, bytes).median; });
}

/// Above `below`, and at most `above`. A way is trusted only as far as it was timed.
std::uint64_t crossing(const Curve& last, const Curve& next, std::uint64_t below,
                       std::uint64_t above) {
  const double lead = std::max(time_at(next, below).median - time_at(last, below).median, 0.0);
  const double lag = std::max(time_at(last, above).median - time_at(next, above).median, 0.0);
  const double share = std::isinf(lag) || lead == 0 ? 0
                       : std::isinf(lead)           ? 1
                                                    : lead / (lead + lag);
  return below +
         std::max<std::uint64_t>(1, std::llround(share * static_cast<double>(above - below)));
}

/// Replaces the ranges from `from` on with those of `source`.
void follow(std::vector<Preference>& ranges, const std::vector<Preference>& source,
            std::uint64_t from) {
  std::erase_if(ranges, [&](const Preference& range) { return range.from_bytes >= from; });
  if (Preference first = way_at(source, from); ranges.empty() || way_at(ranges, from) != first) {
    first.from_bytes = from;
    ranges.push_back(first);
  }
  std::ranges::copy_if(source, std::back_inserter(ranges),
                       [&](const Preference& range) { return range.from_bytes > from; });
}

}  // namespace

Preference way_at(const std::vector<Preference>& ranges, std::uint64_t bytes) {
  Preference way = std::ranges::upper_bound(ranges, bytes, {}, &Preference::from_bytes)[-1];
  way.from_bytes = 0;
  return way;
}

const Curve& winner_at(const std::vector<Curve>& curves, const std::vector<Preference>& modelled,
                       std::uint64_t bytes) {
  const CallTime fastest = time_at(fastest_at(curves, bytes), bytes);
  const auto holds_up = [&](const Curve& curve) {
    return !fastest.clearly_beats(time_at(curve, bytes));
  };
  const auto own = std::ranges::find(curves, way_at(modelled, bytes), &Curve::way);
  if (own != curves.end() && holds_up(*own)) return *own;
  // Of those that are about equally fast, always the first.
  return *std::ranges::find_if(curves, [&](const Curve& curve) {
    return time_at(curve, bytes).median <= 1.02 * fastest.median;
  });
}

std::vector<Preference> find_crossovers(const std::vector<Curve>& curves,
                                        const std::vector<Preference>& modelled,
                                        std::uint64_t until) {
  std::set<std::uint64_t> sizes;
  for (const Curve& curve : curves) {
    for (const auto& [bytes, time] : curve.times) sizes.insert(bytes);
  }
  std::vector<Preference> ranges = modelled;
  const Curve* last = nullptr;
  std::uint64_t below = 0;
  for (const std::uint64_t bytes : sizes) {
    const Curve& winner = winner_at(curves, modelled, bytes);
    const bool is_modelled = winner.way == way_at(modelled, bytes);
    const bool was_modelled = last == nullptr || last->way == way_at(modelled, below);
    if (!is_modelled || !was_modelled) {
      const std::uint64_t from = last == nullptr   ? 0
                                 : last == &winner ? below
                                                   : crossing(*last, winner, below, bytes);
      follow(ranges, {winner.way}, from);
      if (is_modelled) follow(ranges, modelled, bytes);
    }
    last = &winner;
    below = bytes;
  }
  if (until != UINT64_MAX) follow(ranges, modelled, until);
  return ranges;
}

std::optional<std::uint64_t> find_threshold(const std::vector<Curve>& curves,
                                            const Curve& candidate) {
  std::optional<std::uint64_t> from;
  std::optional<std::uint64_t> below;
  for (const auto& [bytes, time] : candidate.times) {
    const Curve& best = fastest_at(curves, bytes);
    if (!time.clearly_beats(time_at(best, bytes))) {
      from.reset();
    } else if (!from) {
      from = below ? crossing(best, candidate, *below, bytes) : bytes;
    }
    below = bytes;
  }
  return from;
}

}  // namespace riser
