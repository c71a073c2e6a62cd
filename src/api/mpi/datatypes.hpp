// What MPI's datatypes and operations are to Riser.
#pragma once

#include <mpi.h>

#include <optional>

#include "collectives/intent.hpp"
#include "riser/types.hpp"

namespace riser::mpi {

/// Of a double or a long, and an int.
inline constexpr MPI_Count kPairBytes = 12;

/// Of one element, in bytes.
struct Layout {
  MPI_Count size = 0;
  MPI_Count extent = 0;         ///< From one element to the next.
  MPI_Count first = 0;          ///< The lowest offset that holds data,
  MPI_Count reach = 0;          ///< and from there to the end of the highest.
  MPI_Count lower_bound = 0;    ///< Where the extent begins.
  bool dense = true;            ///< Elements lie in memory just as they would be packed.
  bool is_padded_pair = false;  ///< Each has kPairBytes of data, and then a gap.
};

/// Says whether MPI accepts the type, which must be committed, and if so fills in its layout.
bool find_layout(MPI_Datatype type, Layout& layout);

struct Arithmetic {
  DataType type;
  ReduceOp op;
  Content content = Content::plain;
  /// Riser has no loop with the same result. `op` and `purpose` then only tell operations apart.
  bool needs_mpi = false;
  Purpose purpose = Purpose::plain;
};

bool is_predefined(MPI_Datatype type);
bool is_programs_own(MPI_Op op);

/// Nothing unless the standard defines the operation for the type.
std::optional<Arithmetic> arithmetic_of(MPI_Datatype type, MPI_Op op);

/// What one element of a predefined type consists of.
struct Basics {
  Content content;
  int count;
};

/// Nothing for a type that is derived, or that Riser does not know.
std::optional<Basics> basics_of(MPI_Datatype type);

/// A predefined type whose elements lie in memory just as they would be packed.
struct DenseElement {
  MPI_Datatype type;
  MPI_Count size;
  Content content;  ///< Of any number of them but none.
};

/// Nothing for any other type, or for one without Basics.
std::optional<DenseElement> find_dense(MPI_Datatype type);

}  // namespace riser::mpi
