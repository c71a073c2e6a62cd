// A program may wait in any call of MPI's for what depends on an open collective. So the library's
// own progress must advance the open work. The standard has no way to ask for that, but both
// families do.
#pragma once

#include <mpi.h>

namespace riser::mpi {

/// After PMPI_Init.
void install_progress_hook();

/// Without it, no collective can be left open.
bool has_progress_hook();

/// As PMPI_Test, but the hook may call it.
bool test_in_hook(MPI_Request* request);

}  // namespace riser::mpi
