#include "cli/tune/crossovers.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace riser::cli {
namespace {

constexpr double kNoise = 0.05;

double time_at(const Curve& curve, std::uint64_t bytes) {
  const auto found = curve.time_us.find(bytes);
  return found != curve.time_us.end() ? found->second : HUGE_VAL;
}

const Curve& best_at(const std::vector<Curve>& curves, std::uint64_t bytes) {
  return *std::ranges::min_element(curves, {},
                                   [&](const Curve& curve) { return time_at(curve, bytes); });
}

/// Above `below`, and at most `above`, where `next` is the faster.
std::uint64_t crossing(const Curve& last, const Curve& next, std::uint64_t below,
                       std::uint64_t above) {
  const double lead = std::max(time_at(next, below) - time_at(last, below), 0.0);
  const double lag = time_at(last, above) - time_at(next, above);
  const double share = std::isinf(lead) ? 1 : lead / (lead + lag);
  return below +
         std::max<std::uint64_t>(1, std::llround(share * static_cast<double>(above - below)));
}

}  // namespace

std::vector<Preference> find_crossovers(const std::vector<Curve>& curves) {
  std::set<std::uint64_t> sizes;
  for (const Curve& curve : curves) {
    for (const auto& [bytes, time] : curve.time_us) sizes.insert(bytes);
  }
  std::vector<Preference> ranges;
  const Curve* current = nullptr;
  std::uint64_t below = 0;
  for (const std::uint64_t bytes : sizes) {
    const Curve& best = best_at(curves, bytes);
    if (current == nullptr || time_at(best, bytes) < (1 - kNoise) * time_at(*current, bytes)) {
      ranges.push_back({current == nullptr ? 0 : crossing(*current, best, below, bytes),
                        best.algorithm, best.protocol});
      current = &best;
    }
    below = bytes;
  }
  return ranges;
}

std::optional<std::uint64_t> find_threshold(const std::vector<Curve>& curves,
                                            const Curve& candidate) {
  std::optional<std::uint64_t> from;
  std::optional<std::uint64_t> below;
  for (const auto& [bytes, time] : candidate.time_us) {
    const Curve& best = best_at(curves, bytes);
    if (time >= (1 - kNoise) * time_at(best, bytes)) {
      from.reset();
    } else if (!from) {
      from = below ? crossing(best, candidate, *below, bytes) : bytes;
    }
    below = bytes;
  }
  return from;
}

}  // namespace riser::cli
