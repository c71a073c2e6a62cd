# The Python package. Only pip, the tests or the target torch-backend build it: into python/riser of the
# build tree.

riser_component(torch_core
  SOURCES callbacks.cpp composer.cpp progress_thread.cpp tag_matcher.cpp members.cpp open_work.cpp
          reduction.cpp runner.cpp tensor.cpp timeout_messages.cpp
  USES riser_comm)
set_target_properties(riser_torch_core PROPERTIES EXCLUDE_FROM_ALL ON)

set(RISER_PYTHON "" CACHE FILEPATH "The Python to build and test the PyTorch backend for")
if(NOT RISER_PYTHON OR RISER_SANITIZE)
  return()
endif()

execute_process(COMMAND ${RISER_PYTHON} -B ${PROJECT_SOURCE_DIR}/python/find_torch.py
  OUTPUT_VARIABLE facts OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_VARIABLE problem RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "Riser: cannot build the PyTorch backend for ${RISER_PYTHON}: ${problem}")
endif()
list(POP_FRONT facts torch_version suffix libraries)
message(STATUS "Riser: the PyTorch backend is built for PyTorch ${torch_version}")

set(package ${PROJECT_BINARY_DIR}/python/riser)
add_library(torch-backend MODULE EXCLUDE_FROM_ALL module.cpp)
target_include_directories(torch-backend SYSTEM PRIVATE ${facts})
# This file only passes calls on, and takes long to optimise.
target_compile_options(torch-backend PRIVATE -O1 -g0)
target_link_libraries(torch-backend PRIVATE
  riser_torch_core ${libraries}/libtorch_cpu.so ${libraries}/libc10.so)
target_link_options(torch-backend PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--gc-sections,--as-needed,-z,nodelete)
# It needs no search path, since the package imports torch first.
set_target_properties(torch-backend PROPERTIES
  PREFIX "" OUTPUT_NAME _backend SUFFIX ${suffix} LIBRARY_OUTPUT_DIRECTORY ${package} SKIP_BUILD_RPATH ON
  RISER_SHARES_RUNTIME ON)

foreach(file IN ITEMS __init__.py _library.py _region.py _rendezvous.py _tensors.py)
  configure_file(${PROJECT_SOURCE_DIR}/python/riser/${file} ${package}/${file} COPYONLY)
endforeach()
file(GENERATE OUTPUT ${package}/torch-version.txt CONTENT "${torch_version}")
