#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace riser::cli {

inline constexpr std::size_t kConfigSpaceBytes = 4096;

/// Whether a port's Access Control Services send peer traffic upwards. Nothing if `config` stops
/// short of the extended capabilities, as it does for all but root.
std::optional<bool> acs_redirects(std::string_view config);

}  // namespace riser::cli
