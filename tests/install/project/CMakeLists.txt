# A project that finds the installed Riser both as RCCL and as itself.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES C CXX)

find_package(rccl 2.23 REQUIRED)
add_executable(consumer ../consumer.c)
target_link_libraries(consumer PRIVATE roc::rccl)
if(NOT EXISTS ${rccl_INCLUDE_DIR}/rccl/rccl.h)
  message(FATAL_ERROR "rccl_INCLUDE_DIR is ${rccl_INCLUDE_DIR}")
endif()

find_package(riser 0.1 REQUIRED)
add_executable(example ${EXAMPLE})
target_link_libraries(example PRIVATE riser::riser)

install(TARGETS consumer example)
