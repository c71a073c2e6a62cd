// Makes any collective in any form, from one description.
#pragma once

#include <cstdint>

#include "harness.hpp"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION == 4
#include <mpi-ext.h>
#define PERSISTENT(name) MPIX_##name##_init
#else
#define PERSISTENT(name) MPI_##name##_init
#endif

namespace riser::test {

/// The reductions come first, and the calls among neighbours last.
enum class Function : std::uint8_t {
  allreduce,
  reduce,
  reduce_scatter_block,
  reduce_scatter,
  scan,
  exscan,
  bcast,
  gather,
  gatherv,
  scatter,
  scatterv,
  allgather,
  allgatherv,
  alltoall,
  alltoallv,
  alltoallw,
  barrier,
  neighbor_allgather,
  neighbor_allgatherv,
  neighbor_alltoall,
  neighbor_alltoallv,
  neighbor_alltoallw
};
inline constexpr int kFunctions = static_cast<int>(Function::neighbor_alltoallw) + 1;

/// The first is the MPI library's own blocking call.
enum class Form : std::uint8_t { reference, blocking, nonblocking, persistent };

/// One buffer, with what any function may want to know of it.
struct Side {
  void* address;
  int count;
  MPI_Datatype type;
  std::vector<int> counts{};
  std::vector<int> offsets{};
  std::vector<int> byte_offsets{};
  std::vector<MPI_Aint> wide_offsets{};  ///< Those once more.
  std::vector<MPI_Datatype> types{};
};

struct AnyCall {
  Function function;
  Side send;
  Side receive;
  MPI_Op op;
  int root;
  MPI_Comm comm;

  /// Gives the request, if the form has one. A persistent one has not been started.
  [[nodiscard]] MPI_Request make(Form form) const;
};

}  // namespace riser::test
