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
riser_component(mpi_core SOURCES cards.cpp report.cpp comm_pair.cpp USES riser_comm)

riser_shared_library(riser_mpi
  FOLDER lib EXPORTS exports.map
  SOURCES datatypes.cpp dispatch.cpp entry_points.cpp exchange.cpp library.cpp type_contents.cpp
          comm_state.cpp staging.cpp type_signature.cpp
  USES riser_mpi_core MPI::MPI_CXX)
set_target_properties(riser_mpi PROPERTIES
  SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH_USE_LINK_PATH ON)
