# The mocks are not sanitized, and the script is Python.
if(RISER_SANITIZE)
  return()
endif()

add_test(NAME check-hardware
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_hardware_test.py -v)
set(environment RISER_CLI=$<TARGET_FILE:riser-cli> CXX=${CMAKE_CXX_COMPILER}
  PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli:${PROJECT_SOURCE_DIR}/perf)
set_tests_properties(check-hardware PROPERTIES TIMEOUT 600 LABELS full ENVIRONMENT "${environment}")
