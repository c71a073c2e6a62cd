riser_shared_library(riser
  FOLDER lib EXPORTS cpp/exports.map
  SOURCES cpp/region.cpp cpp/riser.cpp
  USES riser_region)
set_target_properties(riser PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_features(riser INTERFACE cxx_std_20)
riser_package(riser NAMESPACE riser VERSION ${PROJECT_VERSION} FOLDER lib INCLUDES include
  DESCRIPTION "Collectives and shared regions for Radeon cards on PCIe")

riser_shared_library(rccl
  FOLDER lib/riser/rccl EXPORTS nccl/exports.map
  SOURCES nccl/boundary.cpp nccl/collectives.cpp nccl/communicators.cpp nccl/handles.cpp
          nccl/config.cpp nccl/handle.cpp nccl/async_job.cpp
          nccl/operators.cpp nccl/services.cpp
          nccl/inspection.cpp nccl/memory.cpp nccl/unsupported.cpp
  USES riser_comm)
set_target_properties(rccl PROPERTIES SOVERSION 1)
riser_use_precompiled(library riser rccl)

set(headers ${PROJECT_SOURCE_DIR}/include/rccl/rccl.h ${PROJECT_SOURCE_DIR}/include/rccl/nccl_device.h
  ${CMAKE_CURRENT_SOURCE_DIR}/nccl/undeclared.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(APPEND declarations "${text}")
endforeach()

# A linker script gives each C function a second name for profilers, as pncclSend for ncclSend.
string(REGEX MATCHALL "(nccl|msccl)[A-Z][A-Za-z0-9]+\\(" twins "${declarations}")
list(REMOVE_ITEM twins "ncclCommDump(")
list(TRANSFORM twins REPLACE "(.+)\\(" "p\\1 = \\1")
set(twins_script ${CMAKE_CURRENT_BINARY_DIR}/twins.ld)
file(GENERATE OUTPUT ${twins_script} CONTENT "$<JOIN:${twins},$<SEMICOLON>\n>;\n")
target_link_options(rccl PRIVATE ${twins_script})
set_property(TARGET rccl APPEND PROPERTY LINK_DEPENDS ${twins_script})

string(REGEX MATCH "MAJOR ([0-9]+)\n#define NCCL_MINOR ([0-9]+)\n#define NCCL_PATCH ([0-9]+)" _ "${declarations}")
riser_package(rccl NAMESPACE roc VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2}.${CMAKE_MATCH_3}
  FOLDER lib/riser/rccl INCLUDES include include/rccl DESCRIPTION "Riser, with the ABI of RCCL")
