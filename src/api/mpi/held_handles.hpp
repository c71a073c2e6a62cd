// A program may free a datatype or an operation while a call that uses it is open. MPI has no way
// to take a reference to one, so the shim delays the free.
#pragma once

#include <vector>

#include "api/mpi/exchange.hpp"

namespace riser::mpi {

/// Holds those of one call.
class HeldHandles {
 public:
  HeldHandles() = default;
  explicit HeldHandles(const Exchange& exchange);
  HeldHandles(const HeldHandles&) = delete;
  HeldHandles& operator=(const HeldHandles&) = delete;
  ~HeldHandles();

  void add_type(MPI_Datatype type);
  /// At most once.
  void add_op(MPI_Op op);

 private:
  std::vector<MPI_Datatype> types_;
  std::optional<MPI_Op> op_;
};

// These take the place of MPI's.
int free_type(MPI_Datatype* type);
int free_op(MPI_Op* op);

}  // namespace riser::mpi
