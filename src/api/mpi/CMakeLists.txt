option(RISER_MPI "Build libriser_mpi.so, where an MPI is found" ON)
if(NOT RISER_MPI)
  return()
endif()
set(MPI_CXX_SKIP_MPICXX ON)
riser_find_optional(MPI COMPONENTS CXX)
if(NOT MPI_FOUND)
  return()
endif()
# The example, the tests and the benchmark link it too.
set_target_properties(MPI::MPI_CXX PROPERTIES IMPORTED_GLOBAL ON)

# What does not depend on an MPI's ABI.
riser_component(mpi_core
  SOURCES cards.cpp comm_pair.cpp host_addresses.cpp interposition.cpp open_work.cpp
          persistent_runner.cpp report.cpp runner.cpp start.cpp
  USES riser_comm)

function(riser_mpi_shim name mpi)
  riser_shared_library(${name}
    FOLDER lib EXPORTS exports.map
    SOURCES collective_entry_points.cpp comm_state.cpp datatypes.cpp dispatch.cpp even_call.cpp
            exchange.cpp held_handles.cpp library.cpp local_reduction.cpp other_entry_points.cpp
            packing.cpp passed_call.cpp progress_hook.cpp recent_calls.cpp requests.cpp
            reused_call.cpp reused_calls.cpp reused_move.cpp reused_reduce_scatter.cpp
            served_call.cpp stage_list.cpp staging.cpp type_contents.cpp type_signature.cpp
            uneven_call.cpp
    USES riser_mpi_core ${mpi})
  set_target_properties(${name} PROPERTIES
    SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH_USE_LINK_PATH ON)
  # As one unit unless that is turned off, which spares a small call much of its time.
  if(NOT DEFINED CMAKE_UNITY_BUILD OR CMAKE_UNITY_BUILD)
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()

riser_mpi_shim(riser_mpi MPI::MPI_CXX)

# `scripts/test --full` and `scripts/package` install it there.
find_path(RISER_MPICH_DIR bin/mpichversion PATHS ${PROJECT_SOURCE_DIR}/build/conda/mpich NO_DEFAULT_PATH
  DOC "Where an MPICH is installed, for a second shim, libriser_mpich.so")
if(NOT RISER_MPICH_DIR OR NOT EXISTS ${RISER_MPICH_DIR}/include/mpi.h OR RISER_SANITIZE)
  return()
endif()
add_library(imported_mpich SHARED IMPORTED GLOBAL)
set_target_properties(imported_mpich PROPERTIES
  IMPORTED_LOCATION ${RISER_MPICH_DIR}/lib/libmpi.so
  INTERFACE_INCLUDE_DIRECTORIES ${RISER_MPICH_DIR}/include
  INTERFACE_COMPILE_DEFINITIONS MPICH_SKIP_MPICXX)
riser_mpi_shim(riser_mpich imported_mpich)
set_target_properties(riser_mpich PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
