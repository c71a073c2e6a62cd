if(RISER_SANITIZE)
  return()
endif()

foreach(kind IN ITEMS DEB TGZ)
  add_test(NAME cpack-${kind} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cpack_test.sh
    ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} ${kind})
  set_tests_properties(cpack-${kind} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS full)
endforeach()
