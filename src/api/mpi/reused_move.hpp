#pragma once

#include <memory>

#include "api/mpi/reused_call.hpp"

namespace riser::mpi {

/// It stands in for each UnevenCall that has this function and root.
std::shared_ptr<ReusedCall> make_reused_move(Function function, int root,
                                             const Membership& membership,
                                             std::uint64_t chunk_bytes);

}  // namespace riser::mpi
