riser_tests(torch-tests FOLDERS . USES riser_torch_core)

# Python cannot load a sanitized library.
if(RISER_SANITIZE)
  return()
endif()

add_test(NAME pip COMMAND ${PROJECT_SOURCE_DIR}/tests/install/pip_test.sh ${PROJECT_SOURCE_DIR}
  "${RISER_PYTHON}" -Ccmake.define.RISER_STRICT=${RISER_STRICT} -Ccmake.define.RISER_GPU_TARGETS=gfx1100)
set_tests_properties(pip PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1800 PROCESSORS 2 LABELS full)
if(NOT RISER_PYTHON)
  return()
endif()

set_target_properties(torch-backend PROPERTIES EXCLUDE_FROM_ALL OFF)
foreach(subject IN ITEMS backend chaos collectives flight_recorder groups integrity lists region timeouts
    training upstream)
  add_test(NAME torch-${subject} COMMAND ${RISER_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${subject}_test.py -v)
  set_tests_properties(torch-${subject} PROPERTIES
    ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python TIMEOUT 900 LABELS sweep)
endforeach()
set_property(TEST torch-region APPEND PROPERTY ENVIRONMENT
  LD_LIBRARY_PATH=$<TARGET_FILE_DIR:rccl> VIRTUAL_CARDS=$<TARGET_FILE:vgpu>)
add_test(NAME codec-savings COMMAND ${RISER_PYTHON} -B
  ${PROJECT_SOURCE_DIR}/perf/compression/count_savings.py --build ${PROJECT_BINARY_DIR})
set_tests_properties(codec-savings torch-training torch-upstream PROPERTIES LABELS full)
