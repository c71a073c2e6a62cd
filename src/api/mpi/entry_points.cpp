// The functions that take the place of MPI's. Each collective has a twin for large counts from
// MPI 4 on, and ranks may mix the two in one call.
#include "api/mpi/comm_state.hpp"
#include "api/mpi/dispatch.hpp"
#include "api/mpi/report.hpp"

namespace riser::mpi {
namespace {

/// By reference, so that nothing is allocated.
int intercept(const Arguments& arguments, const auto& pass_on) {
  return dispatch(arguments, std::cref(pass_on));
}

int initialise(const auto& library_init) try {
  require_own_mpi();
  check(library_init());
  quiet_communicator();
  shut_down_at_finalize();
  return MPI_SUCCESS;
} catch (const LibraryError& error) {
  return error.code;
}

}  // namespace
}  // namespace riser::mpi

using riser::Collective;
using riser::mpi::intercept;

// NOLINTBEGIN(bugprone-macro-parentheses): Count is a type.
#define RISER_MPI_REDUCTION(name, collective, Count)                                           \
  RISER_EXPORT int name(const void* send, void* receive, Count count, MPI_Datatype type,       \
                        MPI_Op op, MPI_Comm comm) {                                            \
    return intercept(                                                                          \
        {collective, {send, count, type}, {receive, count, type}, op, 0, comm},                \
        [&](const void* from, void* to) { return P##name(from, to, count, type, op, comm); }); \
  }

#define RISER_MPI_REDUCE(name, Count)                                                      \
  RISER_EXPORT int name(const void* send, void* receive, Count count, MPI_Datatype type,   \
                        MPI_Op op, int root, MPI_Comm comm) {                              \
    return intercept(                                                                      \
        {Collective::reduce, {send, count, type}, {receive, count, type}, op, root, comm}, \
        [&](const void* from, void* to) {                                                  \
          return P##name(from, to, count, type, op, root, comm);                           \
        });                                                                                \
  }

#define RISER_MPI_BCAST(name, Count)                                                               \
  RISER_EXPORT int name(void* buffer, Count count, MPI_Datatype type, int root, MPI_Comm comm) {   \
    return intercept({Collective::broadcast, {}, {buffer, count, type}, MPI_OP_NULL, root, comm},  \
                     [&](const void*, void* to) { return P##name(to, count, type, root, comm); }); \
  }

#define RISER_MPI_ROOTED(name, collective, Count)                                                  \
  RISER_EXPORT int name(const void* send, Count send_count, MPI_Datatype send_type, void* receive, \
                        Count count, MPI_Datatype type, int root, MPI_Comm comm) {                 \
    return intercept({collective,                                                                  \
                      {send, send_count, send_type},                                               \
                      {receive, count, type},                                                      \
                      MPI_OP_NULL,                                                                 \
                      root,                                                                        \
                      comm},                                                                       \
                     [&](const void* from, void* to) {                                             \
                       return P##name(from, send_count, send_type, to, count, type, root, comm);   \
                     });                                                                           \
  }

#define RISER_MPI_MUTUAL(name, collective, Count)                                                  \
  RISER_EXPORT int name(const void* send, Count send_count, MPI_Datatype send_type, void* receive, \
                        Count count, MPI_Datatype type, MPI_Comm comm) {                           \
    return intercept(                                                                              \
        {collective, {send, send_count, send_type}, {receive, count, type}, MPI_OP_NULL, 0, comm}, \
        [&](const void* from, void* to) {                                                          \
          return P##name(from, send_count, send_type, to, count, type, comm);                      \
        });                                                                                        \
  }

#define RISER_MPI_COLLECTIVES(suffix, Count)                                               \
  RISER_MPI_REDUCTION(MPI_Allreduce##suffix, Collective::all_reduce, Count)                \
  RISER_MPI_REDUCTION(MPI_Reduce_scatter_block##suffix, Collective::reduce_scatter, Count) \
  RISER_MPI_REDUCE(MPI_Reduce##suffix, Count)                                              \
  RISER_MPI_BCAST(MPI_Bcast##suffix, Count)                                                \
  RISER_MPI_ROOTED(MPI_Gather##suffix, Collective::gather, Count)                          \
  RISER_MPI_ROOTED(MPI_Scatter##suffix, Collective::scatter, Count)                        \
  RISER_MPI_MUTUAL(MPI_Allgather##suffix, Collective::all_gather, Count)                   \
  RISER_MPI_MUTUAL(MPI_Alltoall##suffix, Collective::all_to_all, Count)
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

RISER_MPI_COLLECTIVES(, int)
#if MPI_VERSION >= 4
RISER_MPI_COLLECTIVES(_c, MPI_Count)
#endif

RISER_EXPORT int MPI_Init(int* argc, char*** argv) {
  return riser::mpi::initialise([&] { return PMPI_Init(argc, argv); });
}

RISER_EXPORT int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return riser::mpi::initialise([&] { return PMPI_Init_thread(argc, argv, required, provided); });
}

RISER_EXPORT int MPI_Comm_free(MPI_Comm* comm) {
  return riser::mpi::free_communicator(comm, PMPI_Comm_free);
}

RISER_EXPORT int MPI_Comm_disconnect(MPI_Comm* comm) {
  return riser::mpi::free_communicator(comm, PMPI_Comm_disconnect);
}

/// MPI goes first, since it runs callbacks that may still make collective calls.
RISER_EXPORT int MPI_Finalize() {
  riser::mpi::require_own_mpi();
  if (!riser::mpi::is_running()) return PMPI_Finalize();
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int result = PMPI_Finalize();
  riser::mpi::drop_all_comm_states();
  riser::mpi::print_report(rank);
  return result;
}

}  // extern "C"
