// Starts a Comm among the ranks of an MPI communicator.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "api/mpi/peers.hpp"

namespace riser {
class Comm;
}

namespace riser::mpi {

/// Collective. Null on all ranks if any cannot start. The log then has the cause, and says that the
/// MPI communicator has this consequence, such as "is left to MPI".
std::shared_ptr<Comm> start_comm(std::optional<int> card, std::string_view consequence,
                                 Peers& peers);

}  // namespace riser::mpi
