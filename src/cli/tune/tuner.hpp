#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "cli/local_group.hpp"
#include "topology/profile.hpp"

namespace riser::cli {

/// Told the share of the work that is done, and what comes next.
using Progress = std::function<void(double share, const std::string& next)>;

/// Times every path, and every algorithm up to buffers of `max_bytes`. A wrong result is an error.
Profile measure_profile(const LocalGroup::Cards& cards, const Settings& settings,
                        std::uint64_t max_bytes, const Progress& progress);

/// The matrix of the paths' speeds.
std::string paths_text(const Profile& profile, std::size_t ranks);

}  // namespace riser::cli
