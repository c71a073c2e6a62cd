#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/preferences.hpp"

namespace riser::cli {

/// How long one way to run a collective took.
struct Curve {
  Algorithm algorithm;
  Protocol protocol;
  std::map<std::uint64_t, double> time_us;  ///< By block size.
};

/// The fastest way at each size. One takes over where the lines between the measurements cross, but
/// only if it gains more than noise could explain.
std::vector<Preference> find_crossovers(const std::vector<Curve>& curves);

/// The size from which `candidate` stays ahead of all the curves, by more than noise could explain.
/// It is never below the least that `candidate` was measured at.
std::optional<std::uint64_t> find_threshold(const std::vector<Curve>& curves,
                                            const Curve& candidate);

}  // namespace riser::cli
