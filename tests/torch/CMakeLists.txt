riser_tests(torch-tests FOLDERS . USES riser_torch_core)

# The rest test the package as pip installs it. Python cannot load a sanitized library.
if(RISER_SANITIZE)
  return()
endif()

# pip builds the library's layers again. With the same flags and relative paths, ccache has them.
file(RELATIVE_PATH build_dir ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
if(build_dir MATCHES "^[.][.]|^$")
  set(build_dir build)
endif()
string(TOUPPER ${CMAKE_BUILD_TYPE} type)
set(pip_options -Cbuild-dir=${build_dir} -Ccmake.build-type=${CMAKE_BUILD_TYPE})
foreach(variable IN ITEMS CMAKE_CXX_COMPILER CMAKE_CXX_FLAGS_${type} RISER_STRICT)
  list(APPEND pip_options "-Ccmake.define.${variable}=${${variable}}")
endforeach()

function(riser_share_objects_with_pip target)
  if(NOT target MATCHES ^riser_ OR target STREQUAL riser_options)
    return()
  endif()
  get_target_property(launcher ${target} CXX_COMPILER_LAUNCHER)
  if(launcher)
    return()
  endif()
  set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER
    env CCACHE_DIR=${PROJECT_BINARY_DIR}/ccache CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${RISER_CCACHE})
  get_target_property(layers ${target} LINK_LIBRARIES)
  foreach(layer IN LISTS layers)
    riser_share_objects_with_pip(${layer})
  endforeach()
endfunction()

find_program(RISER_CCACHE ccache DOC "Spares the test of pip a second build of the library")
set(pip_environment CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER})
if(RISER_PYTHON AND RISER_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  riser_share_objects_with_pip(riser_torch_core)
  set(pip_environment CMAKE_CXX_COMPILER_LAUNCHER=${RISER_CCACHE} CCACHE_DIR=${PROJECT_BINARY_DIR}/ccache)
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/installed)
add_test(NAME pip COMMAND ${PROJECT_SOURCE_DIR}/tests/install/pip_test.sh
  ${PROJECT_SOURCE_DIR} "${RISER_PYTHON}" ${package} ${pip_options})
set_tests_properties(pip PROPERTIES FIXTURES_SETUP python-package ENVIRONMENT "${pip_environment}"
  SKIP_RETURN_CODE 77 TIMEOUT 1800 COST 1000 LABELS sweep)
if(NOT RISER_PYTHON)
  return()
endif()

foreach(subject IN ITEMS backend chaos collectives integrity training)
  add_test(NAME torch-${subject} COMMAND ${RISER_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${subject}_test.py -v)
  set_tests_properties(torch-${subject} PROPERTIES FIXTURES_REQUIRED python-package
    ENVIRONMENT PYTHONPATH=${package} TIMEOUT 900 LABELS sweep)
endforeach()
