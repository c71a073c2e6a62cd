#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/vocabulary.hpp"

namespace riser {

/// How to run a collective, from one block size up to the next preference's.
struct Preference {
  std::uint64_t from_bytes = 0;
  Algorithm algorithm{};
  Protocol protocol{};
  std::uint32_t channels = 0;  ///< The most, or 0 for as many as the size calls for.

  friend bool operator==(const Preference&, const Preference&) = default;
};

/// Each list starts at 0 bytes, and rises.
using Preferences = std::map<Collective, std::vector<Preference>>;

}  // namespace riser
