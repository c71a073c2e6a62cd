#pragma once

#include <vector>

#include "comm/aliasing.hpp"

namespace riser {

/// Has each Send that needs a snapshot read from memory that a Send to self fills, in a stage just
/// before its own. A discarded Recv lands there too. The result holds that memory.
[[nodiscard]] std::vector<std::shared_ptr<std::byte>> add_snapshots(
    std::vector<GroupedCall>& calls);

}  // namespace riser
