# Turns RISER_GPU_TARGETS, which may be "all" or "native", into a list of targets.

cmake_policy(VERSION 3.22)
set(RISER_ALL_TARGETS
  gfx906 gfx908 gfx90a gfx1010 gfx1011 gfx1012 gfx1030 gfx1031 gfx1032 gfx1034 gfx1035 gfx1036
  gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1200 gfx1201
  gfx9-generic gfx10-1-generic gfx10-3-generic gfx11-generic gfx12-generic)
set(RISER_KFD_NODES /sys/class/kfd/kfd/topology/nodes CACHE PATH "Where \"native\" looks for cards")
mark_as_advanced(RISER_KFD_NODES)

# Adds to LIST the target for a card of this version, if Riser has one. The families are those of
# src/hip/targets.hpp.
function(riser_add_target_of list major minor step)
  math(EXPR minor "${minor}")
  math(EXPR tail "16 * ${minor} + ${step} + 256" OUTPUT_FORMAT HEXADECIMAL)
  string(REPLACE 0x1 gfx${major} card ${tail})
  if(card IN_LIST RISER_ALL_TARGETS)
    list(APPEND ${list} ${card})
  elseif(card MATCHES "^gfx(90[02469c]|11[05].|120.)$")
    list(APPEND ${list} gfx${major}-generic)
  elseif(card MATCHES "^gfx10[13].$")
    list(APPEND ${list} gfx10-${minor}-generic)
  endif()
  set(${list} ${${list}} PARENT_SCOPE)
endfunction()

function(riser_native_targets result)
  set(found)
  file(GLOB files ${RISER_KFD_NODES}/*/properties)
  foreach(file IN LISTS files)
    # A container may be refused a card that it was not given, which file(READ) would make fatal.
    execute_process(COMMAND cat ${file} OUTPUT_VARIABLE text ERROR_QUIET)
    if(text MATCHES "gfx_target_version ([0-9]+)([0-9][0-9])([0-9][0-9])")
      riser_add_target_of(found ${CMAKE_MATCH_1} "(1${CMAKE_MATCH_2} - 100)" "(1${CMAKE_MATCH_3} - 100)")
    endif()
  endforeach()
  if("$ENV{HSA_OVERRIDE_GFX_VERSION}" MATCHES "^([0-9]+)\\.([0-9]+)\\.([0-9]+)$")
    riser_add_target_of(found ${CMAKE_MATCH_1} ${CMAKE_MATCH_2} ${CMAKE_MATCH_3})
  endif()
  if(NOT found)
    set(found gfx1030 gfx1100 gfx1201)
  endif()
  list(REMOVE_DUPLICATES found)
  set(${result} ${found} PARENT_SCOPE)
endfunction()

function(riser_wanted_targets result)
  string(REGEX REPLACE "[, ]+" ";" targets "${RISER_GPU_TARGETS}")
  if(targets STREQUAL all)
    set(targets ${RISER_ALL_TARGETS})
  elseif(targets STREQUAL native)
    riser_native_targets(targets)
  endif()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()
