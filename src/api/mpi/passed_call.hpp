// Calls that are left to the MPI library, which never sees a buffer on a card.
#pragma once

#include <functional>
#include <memory>

#include "api/mpi/exchange.hpp"
#include "api/mpi/requests.hpp"

namespace riser::mpi {

/// Makes the program's call in the MPI library, with these buffers and this request.
using PassOn = std::function<int(const void* send, void* receive, MPI_Request* request)>;

/// Returns MPI's result.
int pass_on_staged(const Arguments& arguments, Exchange exchange, const PassOn& pass_on,
                   const ErrorComm& error_comm);

}  // namespace riser::mpi
