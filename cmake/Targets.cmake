# How Riser's targets are built. The build tree has the layout of an installed one.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# In the presets with unity builds, two files of one target cannot have the same private name.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# For programs too, so that they share the libraries' precompiled headers.
add_compile_options(-fPIC)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(RISER_INCLUDE_DIRS ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
# A fused multiply-add would round differently from one build to the next.
set(RISER_COMMON_FLAGS -Wall -Wextra -ffp-contract=off $<$<BOOL:${RISER_STRICT}>:-Werror>)

add_library(riser_options INTERFACE)
target_include_directories(riser_options INTERFACE ${RISER_INCLUDE_DIRS})
target_compile_options(riser_options INTERFACE ${RISER_COMMON_FLAGS} -ffunction-sections)
target_include_directories(riser_options SYSTEM INTERFACE
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(riser_options INTERFACE RISER_NO_HIP_HEADER)

# A target whose interface passes C++ objects and exceptions has the property RISER_SHARES_RUNTIME.
set(RISER_STATIC_RUNTIME_FLAGS -static-libstdc++ -static-libgcc LINKER:--exclude-libs,libstdc++.a:libgcc_eh.a)
if(RISER_STATIC_RUNTIME)
  add_link_options("$<$<NOT:$<BOOL:$<TARGET_PROPERTY:RISER_SHARES_RUNTIME>>>:${RISER_STATIC_RUNTIME_FLAGS}>")
endif()

if(RISER_SANITIZE)
  add_compile_options(-fsanitize=${RISER_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${RISER_SANITIZE})
endif()

# ThreadSanitizer ignores fences, which only doorbells and loans use, and misleads GCC about optionals.
if(RISER_SANITIZE MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_compile_options(-Wno-tsan -Wno-maybe-uninitialized)
endif()

# Parsing the headers of other libraries would be half of the build. The target precompiled_<name>
# holds the usual standard ones and HEADERS, for targets that have the same OPTIONS.
function(riser_precompiled name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;OPTIONS;USES")
  set(headers algorithm array atomic bit chrono condition_variable cstring deque filesystem functional
    list map memory mutex numeric optional set span sstream stop_token string thread vector
    fmt/core.h ${arg_HEADERS})
  list(TRANSFORM headers REPLACE .+ <\\0>)
  file(GENERATE OUTPUT precompiled_${name}.cpp CONTENT "")
  add_library(precompiled_${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/precompiled_${name}.cpp)
  target_link_libraries(precompiled_${name} PRIVATE riser_options ${arg_USES})
  target_compile_options(precompiled_${name} PRIVATE ${arg_OPTIONS})
  target_precompile_headers(precompiled_${name} PRIVATE ${headers})
  add_dependencies(precompiled precompiled_${name})
endfunction()
add_custom_target(precompiled)

function(riser_use_precompiled name)
  get_target_property(options precompiled_${name} COMPILE_OPTIONS)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE ${options})
    target_precompile_headers(${target} REUSE_FROM precompiled_${name})
  endforeach()
endfunction()

riser_precompiled(library)

# A layer of the library, as the static library riser_<name>.
function(riser_component name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PRECOMPILED" "SOURCES;USES")
  if(NOT arg_PRECOMPILED)
    set(arg_PRECOMPILED library)
  endif()
  add_library(riser_${name} STATIC ${arg_SOURCES})
  target_link_libraries(riser_${name} PUBLIC ${arg_USES})
  riser_use_precompiled(${arg_PRECOMPILED} riser_${name})
endfunction()

# An installed library that holds all it needs of Riser and exports only what its map lists.
function(riser_shared_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FOLDER;EXPORTS" "SOURCES;USES")
  set(map ${CMAKE_CURRENT_SOURCE_DIR}/${arg_EXPORTS})
  add_library(${name} SHARED ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_USES})
  target_include_directories(${name} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # -Bsymbolic keeps calls inside this copy when another RCCL shares the process.
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${map},--gc-sections,--as-needed,-Bsymbolic-functions,-z,nodelete)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${arg_FOLDER}
    LINK_DEPENDS ${map})
  install(TARGETS ${name} EXPORT ${name}-targets LIBRARY DESTINATION ${arg_FOLDER})
endfunction()

# Finds a package that only tests or benchmarks need.
macro(riser_find_optional package)
  if(RISER_STRICT)
    find_package(${package} REQUIRED ${ARGN})
  else()
    find_package(${package} QUIET ${ARGN})
    if(NOT ${package}_FOUND)
      message(STATUS "Riser: ${package} was not found, so what needs it is left out")
    endif()
  endif()
endmacro()
