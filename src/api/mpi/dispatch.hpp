#pragma once

#include "api/mpi/exchange.hpp"
#include "api/mpi/passed_call.hpp"

namespace riser::mpi {

/// Serves a call or passes it on, as every other rank will. Returns MPI's result.
int dispatch(const Arguments& arguments, const PassOn& pass_on);

}  // namespace riser::mpi
