// Calls that are left to the MPI library, which never sees a buffer on a card.
#pragma once

#include <functional>
#include <memory>

#include "api/mpi/exchange.hpp"

namespace riser::mpi {

/// Makes the program's call in the MPI library, with these buffers and this request.
using PassOn = std::function<int(const void* send, void* receive, MPI_Request* request)>;

/// Returns MPI's result. `comm_is_alive` is as for a Request.
int pass_on_staged(const Arguments& arguments, Exchange exchange, const PassOn& pass_on,
                   const std::weak_ptr<void>& comm_is_alive);

}  // namespace riser::mpi
