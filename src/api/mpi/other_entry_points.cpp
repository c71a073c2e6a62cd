// The functions other than collectives that take the place of MPI's.
#include "api/mpi/comm_state.hpp"
#include "api/mpi/entry_points.hpp"
#include "api/mpi/held_handles.hpp"
#include "api/mpi/progress_hook.hpp"
#include "api/mpi/report.hpp"
#include "api/mpi/requests.hpp"

using namespace riser::mpi;

namespace {

int initialise(const auto& library_init) try {
  require_own_mpi();
  check(library_init());
  quiet_communicator();
  install_progress_hook();
  start_serving();
  return MPI_SUCCESS;
} catch (const LibraryError& error) {
  return error.code;
}

}  // namespace

RISER_MPI_ENTRY_POINT(MPI_Init, (int* argc, char*** argv), (argc, argv)) {
  return initialise([&] { return RISER_MPI_LIBRARY(MPI_Init)(argc, argv); });
}

RISER_MPI_ENTRY_POINT(MPI_Init_thread, (int* argc, char*** argv, int required, int* provided),
                      (argc, argv, required, provided)) {
  return initialise(
      [&] { return RISER_MPI_LIBRARY(MPI_Init_thread)(argc, argv, required, provided); });
}

/// MPI goes first, since it runs callbacks that may still make collective calls.
RISER_MPI_ENTRY_POINT(MPI_Finalize, (), ()) {
  require_own_mpi();
  const auto library_finalize = RISER_MPI_LIBRARY(MPI_Finalize);
  if (!is_running()) return library_finalize();
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int result = library_finalize();
  drop_all_comm_states();
  print_report(rank);
  return result;
}

RISER_MPI_ENTRY_POINT(MPI_Comm_free, (MPI_Comm * comm), (comm)) {
  return free_communicator(comm, RISER_MPI_LIBRARY(MPI_Comm_free));
}

RISER_MPI_ENTRY_POINT(MPI_Comm_disconnect, (MPI_Comm * comm), (comm)) {
  return free_communicator(comm, RISER_MPI_LIBRARY(MPI_Comm_disconnect));
}

RISER_MPI_ENTRY_POINT(MPI_Start, (MPI_Request * request), (request)) {
  return after_start(RISER_MPI_LIBRARY(MPI_Start)(request), 1, request);
}

RISER_MPI_ENTRY_POINT(MPI_Startall, (int count, MPI_Request requests[]), (count, requests)) {
  return after_start(RISER_MPI_LIBRARY(MPI_Startall)(count, requests), count, requests);
}

RISER_MPI_ENTRY_POINT(MPI_Request_free, (MPI_Request * request), (request)) {
  return free_request(request);
}

// Whoever frees a type, what the shim knows of it must not outlast it.
extern "C" RISER_EXPORT int MPI_Type_free(MPI_Datatype* type) { return free_type(type); }
extern "C" RISER_EXPORT int PMPI_Type_free(MPI_Datatype* type) { return free_type(type); }

RISER_MPI_ENTRY_POINT(MPI_Op_free, (MPI_Op * op), (op)) { return free_op(op); }
