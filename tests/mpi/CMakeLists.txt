# The MPIs are not built with sanitizers, and a sanitized library cannot be preloaded.
if(NOT TARGET riser_mpi OR RISER_SANITIZE)
  return()
endif()

# `mpi` is an imported MPI, and `shim` is built for it. `foreign_shim` is built for another kind.
function(riser_mpi_test name mpi launcher shim foreign_shim)
  add_library(${name}-solver-object OBJECT ${PROJECT_SOURCE_DIR}/examples/conjugate_gradient.cpp)
  target_link_libraries(${name}-solver-object PRIVATE riser_options ${mpi})
  set_target_properties(${name}-solver-object PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_executable(${name}-solver $<TARGET_OBJECTS:${name}-solver-object>)
  target_link_libraries(${name}-solver PRIVATE ${mpi})
  add_executable(${name}-linked-solver $<TARGET_OBJECTS:${name}-solver-object>)
  target_link_libraries(${name}-linked-solver PRIVATE ${shim} ${mpi})

  add_executable(${name}-scenarios agreement.cpp random_calls.cpp scenarios.cpp)
  target_link_libraries(${name}-scenarios PRIVATE riser_options riser ${mpi} Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_options(${name}-scenarios PRIVATE -O1)
  add_dependencies(${name}-scenarios ${name}-solver ${name}-linked-solver vgpu)

  set(variables MPIEXEC=${launcher} SHIM=$<TARGET_FILE:${shim}> VIRTUAL_CARDS=$<TARGET_FILE_DIR:vgpu>
    SCENARIOS=$<TARGET_FILE:${name}-scenarios> SOLVER=$<TARGET_FILE:${name}-solver>
    LINKED_SOLVER=$<TARGET_FILE:${name}-linked-solver>)
  if(foreign_shim)
    list(APPEND variables FOREIGN_SHIM=$<TARGET_FILE:${foreign_shim}>)
  endif()
  add_test(NAME ${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/mpi_test.py -v)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${variables}" TIMEOUT 900)
endfunction()

# `scripts/test --full` installs it there.
find_path(RISER_MPICH_DIR bin/mpichversion PATHS ${PROJECT_SOURCE_DIR}/build/conda/mpich NO_DEFAULT_PATH
  DOC "Where an MPICH is installed, for testing the MPI shim on a second MPI")
if(NOT RISER_MPICH_DIR OR NOT EXISTS ${RISER_MPICH_DIR}/include/mpi.h)
  riser_mpi_test(mpi MPI::MPI_CXX ${MPIEXEC_EXECUTABLE} riser_mpi "")
  add_test(NAME mpich COMMAND ${CMAKE_COMMAND} -E echo "Skipped: MPICH was not found; see docs/design.md#testing")
  set_tests_properties(mpich PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS full)
  return()
endif()

add_library(imported_mpich SHARED IMPORTED)
set_target_properties(imported_mpich PROPERTIES
  IMPORTED_LOCATION ${RISER_MPICH_DIR}/lib/libmpi.so
  INTERFACE_INCLUDE_DIRECTORIES ${RISER_MPICH_DIR}/include
  INTERFACE_COMPILE_DEFINITIONS MPICH_SKIP_MPICXX)

add_executable(compare-mpich EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/perf/compare_mpi.cpp)
target_link_libraries(compare-mpich PRIVATE riser_options rccl imported_mpich ${CMAKE_DL_LIBS})
set_target_properties(compare-mpich PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# The shim's own files once more, as one unit, on the same static components.
get_target_property(folder riser_mpi SOURCE_DIR)
get_target_property(sources riser_mpi SOURCES)
get_target_property(link_options riser_mpi LINK_OPTIONS)
list(TRANSFORM sources PREPEND ${folder}/)
add_library(riser_mpich SHARED ${sources})
target_link_libraries(riser_mpich PRIVATE riser_mpi_core imported_mpich)
target_link_options(riser_mpich PRIVATE ${link_options})

get_target_property(libraries MPI::MPI_CXX INTERFACE_LINK_LIBRARIES)
if(libraries MATCHES openmpi)
  set(foreign_to_mpich riser_mpi)
  set(foreign_to_mpi riser_mpich)
endif()
riser_mpi_test(mpi MPI::MPI_CXX ${MPIEXEC_EXECUTABLE} riser_mpi "${foreign_to_mpi}")
riser_mpi_test(mpich imported_mpich ${RISER_MPICH_DIR}/bin/mpiexec riser_mpich "${foreign_to_mpich}")
set_tests_properties(mpich PROPERTIES LABELS full)
set_property(TEST mpich APPEND PROPERTY ENVIRONMENT SECOND_MPI=1)
set_target_properties(riser_mpich mpich-scenarios PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
