#pragma once

#include <mpi.h>

#include "collectives/intent.hpp"

namespace riser::mpi {

/// What `count` elements of a type hold. It is equal wherever MPI's type signatures match, however
/// the types are built. Signs are not told apart, and a complex number counts as two reals.
///
/// Single bytes, MPI_PACKED among them, and types that Riser does not know give Content::any. A mix
/// of types gives a hash of their sequence.
Content content_of(MPI_Datatype type, MPI_Count count);

}  // namespace riser::mpi
