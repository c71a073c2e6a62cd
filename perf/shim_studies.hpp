// Comparisons that only the MPI shim has: each makes the same calls through PMPI and through MPI.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "perf/mpi_comparison.hpp"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION == 4
#include <mpi-ext.h>
#define MPI_Allreduce_init MPIX_Allreduce_init
#define PMPI_Allreduce_init PMPIX_Allreduce_init
#endif

namespace riser::perf {

/// Microseconds to make a communicator, add up one float so many times, and free it.
inline double time_life(int calls, decltype(MPI_Allreduce)& all_reduce,
                        decltype(MPI_Comm_free)& release) {
  std::vector<double> times(kTurns);
  for (double& time_us : times) {
    PMPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    float value = 0;
    for (int call = 0; call < calls; ++call)
      all_reduce(MPI_IN_PLACE, &value, 1, MPI_FLOAT, MPI_SUM, comm);
    release(&comm);
    time_us = (MPI_Wtime() - start) * 1e6;
  }
  return median(times);
}

inline void compare_lives(const World& world) {
  world.print("# a communicator's whole life\n%10s %12s %12s\n", "calls", "MPI (us)", "Riser (us)");
  for (const int calls : {1, 100, 1000, 2000, 50'000}) {
    const double theirs = time_life(calls, PMPI_Allreduce, PMPI_Comm_free);
    const double ours = time_life(calls, MPI_Allreduce, MPI_Comm_free);
    world.print("%10d %12.1f %12.1f\n", calls, theirs, ours);
  }
}

/// `time(through_shim)` gives microseconds.
void compare_in_turns(const World& world, const char* name, std::size_t bytes, const auto& time) {
  std::vector<double> theirs(kTurns);
  std::vector<double> ours(kTurns);
  for (int turn = 0; turn < kTurns; ++turn) {
    theirs[turn] = time(false);
    ours[turn] = time(true);
  }
  world.print("%-16s %10zu %12.3f %12.3f %8.2f\n", name, bytes, median(theirs), median(ours),
              median(theirs) / median(ours));
}

#define EITHER(name) (shim ? MPI_##name : PMPI_##name)

/// One of each kind of call that the NCCL API lacks.
inline void compare_other_calls(const World& world) {
  world.print("# other calls\n%-16s %10s %12s %12s %8s\n", "call", "bytes", "MPI (us)",
              "Riser (us)", "ratio");
  MPI_Comm comm = MPI_COMM_WORLD;
  for (const int count : {2, 4 << 10, 1 << 20}) {
    const std::size_t bytes = count * sizeof(int);
    std::vector<int> input(std::size_t{1} * count * world.size, 1);
    std::vector<int> output(input.size());
    const std::vector<int> counts(world.size, count);
    std::vector<int> offsets(world.size);
    for (int rank = 0; rank < world.size; ++rank) offsets[rank] = rank * count;
    const int* from = input.data();
    int* to = output.data();
    const auto compare = [&](const char* name, const auto& call) {
      compare_in_turns(world, name, bytes, [&](bool shim) {
        return time_on_slowest(calls_for(4 * bytes), [&] { call(shim); });
      });
    };

    if (count == 2) compare("barrier", [&](bool shim) { EITHER(Barrier)(comm); });
    compare("gatherv", [&](bool shim) {
      EITHER(Gatherv)(from, count, MPI_INT, to, counts.data(), offsets.data(), MPI_INT, 0, comm);
    });
    compare("allgatherv", [&](bool shim) {
      EITHER(Allgatherv)(from, count, MPI_INT, to, counts.data(), offsets.data(), MPI_INT, comm);
    });
    compare("alltoallv", [&](bool shim) {
      EITHER(Alltoallv)(from, counts.data(), offsets.data(), MPI_INT, to, counts.data(),
                        offsets.data(), MPI_INT, comm);
    });
    compare("bor", [&](bool shim) { EITHER(Allreduce)(from, to, count, MPI_INT, MPI_BOR, comm); });
    compare("maxloc",
            [&](bool shim) { EITHER(Allreduce)(from, to, count / 2, MPI_2INT, MPI_MAXLOC, comm); });
    compare("scan", [&](bool shim) { EITHER(Scan)(from, to, count, MPI_INT, MPI_SUM, comm); });
    compare("iallreduce", [&](bool shim) {
      MPI_Request request = MPI_REQUEST_NULL;
      EITHER(Iallreduce)(from, to, count, MPI_INT, MPI_SUM, comm, &request);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    });
    std::array<MPI_Request, 2> requests{};
    for (const bool shim : {false, true})
      EITHER(Allreduce_init)(from, to, count, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL,
                             &requests[shim ? 1 : 0]);
    compare("allreduce-init", [&](bool shim) {
      EITHER(Start)(&requests[shim ? 1 : 0]);
      MPI_Wait(&requests[shim ? 1 : 0], MPI_STATUS_IGNORE);
    });
    for (MPI_Request& request : requests) MPI_Request_free(&request);
  }
}

/// Rank 1's synchronous sends, to a rank that waits in a barrier meanwhile.
inline void compare_progress(const World& world) {
  constexpr int kMessages = 2000;
  world.print("# %s\n", "a send to a waiting rank");
  compare_in_turns(world, "ssend", 0, [&](bool shim) {
    std::vector<MPI_Request> requests(kMessages, MPI_REQUEST_NULL);
    for (MPI_Request& request : requests) {
      if (world.rank == 0) MPI_Irecv(nullptr, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    }
    const double time_us = time_on_slowest(1, [&] {
      for (int sent = 0; world.rank == 1 && sent < kMessages; ++sent)
        MPI_Ssend(nullptr, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
      EITHER(Barrier)(MPI_COMM_WORLD);
    });
    MPI_Waitall(kMessages, requests.data(), MPI_STATUSES_IGNORE);
    return time_us / kMessages;
  });
}

#undef EITHER

}  // namespace riser::perf
