// Counts what became of the program's calls, for RISER_MPI_REPORT.
#pragma once

#include <cstdint>

#include "api/mpi/functions.hpp"

namespace riser::mpi {

enum class Outcome : std::uint8_t {
  // Served.
  on_host,
  on_cards,
  staged,
  // Passed on, and why.
  function,
  reduction,
  size,
  warming_up,
  one_rank,
  communicator,
  arguments,
};

void record(Function function, Form form, Outcome outcome);

/// Prints the counts, if the setting asks this rank of MPI_COMM_WORLD for them.
void print_report(int rank);

}  // namespace riser::mpi
