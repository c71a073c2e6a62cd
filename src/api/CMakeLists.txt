riser_shared_library(riser
  FOLDER lib EXPORTS cpp/exports.map
  SOURCES cpp/region.cpp cpp/riser.cpp
  USES riser_region)
set_target_properties(riser PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  RISER_SHARES_RUNTIME ON)
target_compile_features(riser INTERFACE cxx_std_20)
riser_package(riser NAMESPACE riser VERSION ${PROJECT_VERSION} FOLDER lib INCLUDES include
  DESCRIPTION "Collectives and shared regions for Radeon cards on PCIe")

riser_shared_library(rccl
  FOLDER lib/riser/rccl EXPORTS nccl/exports.map
  SOURCES nccl/boundary.cpp nccl/collectives.cpp nccl/communicators.cpp nccl/handles.cpp
          nccl/config.cpp nccl/handle.cpp nccl/async_job.cpp
          nccl/operators.cpp nccl/services.cpp
          nccl/inspection.cpp nccl/memory.cpp nccl/one_sided.cpp nccl/regions.cpp nccl/unsupported.cpp
  USES riser_region)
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
  FOLDER lib/riser/rccl INCLUDES include include/rccl lib/riser/rccl/include
  DESCRIPTION "Riser, with the ABI of RCCL")

# The library's folder is also a whole NCCL_HOME. rccl-tests' run-time path is that folder itself.
set(home ${PROJECT_BINARY_DIR}/lib/riser/rccl)
foreach(header IN ITEMS rccl.h nccl_device.h)
  configure_file(${PROJECT_SOURCE_DIR}/include/rccl/${header} ${home}/include/rccl/${header} COPYONLY)
endforeach()
file(CONFIGURE OUTPUT ${home}/include/nccl.h CONTENT "#include \"rccl/rccl.h\"\n")
file(CONFIGURE OUTPUT ${home}/include/nccl_device.h CONTENT "#include \"rccl/nccl_device.h\"\n")
file(MAKE_DIRECTORY ${home}/lib)
foreach(name IN ITEMS librccl.so librccl.so.1)
  file(CREATE_LINK ../librccl.so.1 ${home}/lib/${name} SYMBOLIC)
endforeach()
install(DIRECTORY ${home}/include ${home}/lib DESTINATION lib/riser/rccl)
