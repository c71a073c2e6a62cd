// From times at a few sizes to a choice at every size. The model's choice stands unless another is
// clearly faster, so that noise changes nothing.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/preferences.hpp"

namespace riser {

/// Of one call, in seconds, over several rounds. Whatever else runs can only add time.
struct CallTime {
  double least;
  double median;

  [[nodiscard]] bool clearly_beats(const CallTime& other) const {
    return median < 0.95 * other.least;
  }
};

/// How long one way to run a collective took.
struct Curve {
  Preference way;
  std::map<std::uint64_t, CallTime> times;  ///< By block size.
};

/// The way of the range that holds this size.
Preference way_at(const std::vector<Preference>& ranges, std::uint64_t bytes);

/// At a size at which the model's way was timed.
const Curve& winner_at(const std::vector<Curve>& curves, const std::vector<Preference>& modelled,
                       std::uint64_t bytes);

/// The model's ranges, but with each winner up to where its line crosses the next one's. From
/// `until` on, the model decides again.
std::vector<Preference> find_crossovers(const std::vector<Curve>& curves,
                                        const std::vector<Preference>& modelled,
                                        std::uint64_t until);

/// The size from which `candidate` stays clearly ahead of all the curves. It is never below the
/// least that `candidate` was timed at.
std::optional<std::uint64_t> find_threshold(const std::vector<Curve>& curves,
                                            const Curve& candidate);

}  // namespace riser
