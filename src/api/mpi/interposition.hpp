// Where the shim stands among the process's libraries.
#pragma once

namespace riser::mpi {

/// A function of the libraries after the shim. It ends the process if there is none.
void* require_in_library(const char* symbol);

/// Whether this code belongs to MPI's Fortran bindings. They call PMPI_ functions, where a program
/// in C would call the MPI_ ones.
bool is_fortran_binding(const void* address);
/// Whether that has been so yet.
bool has_fortran_called();

/// Whether any library of the process has this symbol.
bool is_loaded(const char* symbol);

}  // namespace riser::mpi

/// The library's own function, for one that the shim takes the place of.
#define RISER_MPI_LIBRARY(name)                                                           \
  [] {                                                                                    \
    static auto* const function =                                                         \
        reinterpret_cast<decltype(&(name))>(::riser::mpi::require_in_library("P" #name)); \
    return function;                                                                      \
  }()
