// Which profile a communicator follows: one from `riser tune`, or else that of a calibration.
#pragma once

#include <optional>

#include "comm/comm.hpp"

namespace riser {

/// Nothing if the disk has none that suits these settings.
std::optional<Profile> stored_profile(const Hardware& hardware, const Settings& settings);

/// Collective, once the ranks know their hardware. It calibrates cards that have no profile yet.
/// Every rank gets the same choices, which may be none.
Profile agree_on_profile(Comm& comm, const Origin& origin);

/// Whether the p2p paths that it was measured on are still there.
bool fits_paths(const Profile& profile, int p2p_pairs);
inline constexpr const char* kPathsHaveFailed =
    "it was measured on p2p paths that have failed here";

}  // namespace riser
