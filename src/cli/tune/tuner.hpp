#pragma once

#include <cstdint>
#include <string>

#include "cli/local_group.hpp"
#include "comm/calibration/calibration.hpp"

namespace riser::cli {

/// Times every path, on which a wrong result is an error, and calibrates up to buffers of
/// `max_bytes`.
Profile measure_profile(const LocalGroup::Cards& cards, const Settings& settings,
                        std::uint64_t max_bytes, const ProgressReport& progress);

/// The matrix of the paths' speeds.
std::string paths_text(const Profile& profile, std::size_t ranks);

}  // namespace riser::cli
