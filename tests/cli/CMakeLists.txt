riser_tests(cli-tests FOLDERS . USES riser_cli)

# The program as its users run it.
function(riser_cli_test name)
  add_test(NAME riser-${name}
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py -v)
  set_tests_properties(riser-${name} PROPERTIES TIMEOUT 600
    ENVIRONMENT "RISER_CLI=$<TARGET_FILE:riser-cli>;CXX=${CMAKE_CXX_COMPILER}")
endfunction()

riser_cli_test(calibration)
set_tests_properties(riser-calibration PROPERTIES LABELS full)
riser_cli_test(conf_files)
riser_cli_test(doctor)
riser_cli_test(doctor_board)
riser_cli_test(topo)
riser_cli_test(tune)
set_tests_properties(riser-doctor riser-tune PROPERTIES LABELS slow)
# Python cannot load a sanitized library.
if(NOT RISER_SANITIZE)
  riser_cli_test(install)
  riser_cli_test(libraries)
  riser_cli_test(run)
  # Its limits on processor time are for an optimised build.
  if(CMAKE_BUILD_TYPE STREQUAL Release)
    riser_cli_test(large_files)
    set_tests_properties(riser-large_files PROPERTIES LABELS full)
  endif()
endif()
