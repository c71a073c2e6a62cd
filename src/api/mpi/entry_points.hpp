#pragma once

#include "api/mpi/library.hpp"
#include "riser/types.hpp"

/// Begins the definition of an MPI function. Its PMPI_ twin leads there from the Fortran bindings,
/// and to the library from anywhere else. Both lists are in parentheses.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RISER_MPI_ENTRY_POINT(name, parameters, arguments)                                \
  extern "C" RISER_EXPORT int P##name parameters {                                        \
    const bool is_programs = riser::mpi::is_fortran_binding(__builtin_return_address(0)); \
    return (is_programs ? name : RISER_MPI_LIBRARY(name))arguments;                       \
  }                                                                                       \
  extern "C" RISER_EXPORT int name parameters
// NOLINTEND(bugprone-macro-parentheses)
