cmake_minimum_required(VERSION 3.22)
project(riser VERSION 0.1.0 LANGUAGES CXX)

set(RISER_GPU_TARGETS "gfx1030;gfx1031;gfx1032;gfx1100;gfx1101;gfx1102;gfx1151;gfx1200;gfx1201"
  CACHE STRING "The cards to build kernels for")
option(RISER_RADEON_CODE "Build kernels for Radeons, where a HIP compiler is found" ON)
option(RISER_TESTS "Build the tests, examples and benchmarks whose libraries are found" ON)
option(RISER_STRICT "Make warnings and missing test libraries errors" OFF)
set(RISER_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=; these builds omit Radeon code")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Threads REQUIRED)
find_package(fmt 8 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)

include(cmake/Targets.cmake)
include(cmake/Kernels.cmake)
include(cmake/Packages.cmake)

add_custom_target(layers ALL VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${PROJECT_SOURCE_DIR}/cmake/CheckLayers.cmake)

# The kernels come first, since src/hip embeds their image.
add_subdirectory(src/kernels)
add_subdirectory(src/base)
add_subdirectory(src/hip)
add_subdirectory(src/topology)
add_subdirectory(transports/ccnuma)
add_subdirectory(collectives)
add_subdirectory(src/status)
add_subdirectory(src/socket)
add_subdirectory(src/ras)
add_subdirectory(src/bootstrap)
add_subdirectory(transports/host)
add_subdirectory(transports/p2p)
add_subdirectory(transports/net/tcp)
add_subdirectory(transports/net/verbs)
add_subdirectory(transports/net)
add_subdirectory(src/exec)
add_subdirectory(src/exec/host)
add_subdirectory(src/exec/device)
add_subdirectory(src/comm)
add_subdirectory(src/api/torch)
# A wheel needs no more.
if(SKBUILD)
  return()
endif()

find_package(CLI11 2 REQUIRED)
set(Boost_USE_STATIC_LIBS ON)
find_package(Boost REQUIRED CONFIG COMPONENTS context)
add_subdirectory(src/region)
add_subdirectory(src/api)
add_subdirectory(src/api/mpi)
add_subdirectory(src/vgpu)
add_subdirectory(src/cli/perf)
add_subdirectory(src/cli)
if(RISER_TESTS)
  find_path(RISER_HIP_INCLUDE_DIR hip/hip_runtime_api.h
    HINTS $ENV{ROCM_PATH}/include /opt/rocm/include
    DOC "HIP's headers, for the examples and the test of Riser's ABI table")
  enable_testing()
  add_subdirectory(perf)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

install(DIRECTORY include/ DESTINATION include)
