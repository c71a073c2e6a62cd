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

  add_executable(${name}-scenarios
    agreement.cpp any_call.cpp errors.cpp progress.cpp random_calls.cpp repeated_calls.cpp scenarios.cpp
    type_lifetimes.cpp uneven_calls.cpp)
  target_link_libraries(${name}-scenarios PRIVATE riser_options riser ${mpi} Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_options(${name}-scenarios PRIVATE -O1)
  add_dependencies(${name}-scenarios ${name}-solver ${name}-linked-solver riser-cli vgpu)

  set(variables MPIEXEC=${launcher} RISER=$<TARGET_FILE:riser-cli> SHIM=$<TARGET_FILE:${shim}> VIRTUAL_CARDS=$<TARGET_FILE_DIR:vgpu>
    SCENARIOS=$<TARGET_FILE:${name}-scenarios> SOLVER=$<TARGET_FILE:${name}-solver>
    LINKED_SOLVER=$<TARGET_FILE:${name}-linked-solver>)
  cmake_path(REPLACE_FILENAME launcher mpifort OUTPUT_VARIABLE fortran_compiler)
  list(APPEND variables MPIFORT=${fortran_compiler})
  if(foreign_shim)
    list(APPEND variables FOREIGN_SHIM=$<TARGET_FILE:${foreign_shim}>)
  endif()
  add_test(NAME ${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/mpi_test.py -v)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${variables}" TIMEOUT 900)
endfunction()

if(NOT TARGET riser_mpich)
  riser_mpi_test(mpi MPI::MPI_CXX ${MPIEXEC_EXECUTABLE} riser_mpi "")
  add_test(NAME mpich COMMAND ${CMAKE_COMMAND} -E echo "Skipped: MPICH was not found; see docs/design.md#testing")
  set_tests_properties(mpich PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS full)
  return()
endif()

add_executable(compare-mpich EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/perf/compare_mpi.cpp)
target_link_libraries(compare-mpich PRIVATE riser_options rccl imported_mpich ${CMAKE_DL_LIBS})
set_target_properties(compare-mpich PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

get_target_property(libraries MPI::MPI_CXX INTERFACE_LINK_LIBRARIES)
if(libraries MATCHES openmpi)
  set(foreign_to_mpich riser_mpi)
  set(foreign_to_mpi riser_mpich)
endif()
riser_mpi_test(mpi MPI::MPI_CXX ${MPIEXEC_EXECUTABLE} riser_mpi "${foreign_to_mpi}")
riser_mpi_test(mpich imported_mpich ${RISER_MPICH_DIR}/bin/mpiexec riser_mpich "${foreign_to_mpich}")
set_tests_properties(mpich PROPERTIES LABELS full)
set_property(TEST mpich APPEND PROPERTY ENVIRONMENT SECOND_MPI=1)
set_target_properties(mpich-scenarios PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF)
