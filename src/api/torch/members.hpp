#pragma once

#include <span>

#include "status/status_table.hpp"

namespace riser::pytorch {

/// Until a rank has joined a new group, only the default group's status table shows its state.
/// Fails if that says that one of `members` will never join. `rank` has waited so long for them.
void require_members_alive(const StatusTable& world, int rank, std::span<const int> members,
                           double waited_seconds);

}  // namespace riser::pytorch
