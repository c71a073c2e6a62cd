// Checks on a caller's arguments. Each failure names the argument as the NCCL API does.
#pragma once

#include <optional>

#include "exec/call.hpp"

namespace riser {

void validate_membership(int rank, int ranks, std::optional<int> card);

/// Returns the call without the buffers that this rank ignores.
Call validate_call(Call call, int rank, int ranks, bool on_card);

}  // namespace riser
