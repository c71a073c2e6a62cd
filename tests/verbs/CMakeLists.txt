# What every transport must do, and what only verbs must. Tests with "verbs" or "SoftRoce" in their
# names need RDMA devices, and all run in one boot of a guest that has some.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(transport-tests ${sources})
target_link_libraries(transport-tests PRIVATE rank_support riser_transport_tcp riser_transport_verbs)
riser_use_precompiled(tests transport-tests)
gtest_discover_tests(transport-tests TEST_FILTER "-*verbs*:SoftRoce*"
  NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)

if(RISER_STRICT AND NOT RISER_VERBS_INCLUDE_DIR)
  message(FATAL_ERROR "The tests need the headers of libibverbs")
endif()
if(RISER_VERBS_INCLUDE_DIR AND NOT RISER_SANITIZE)
  add_test(NAME soft-roce
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/soft_roce_test.sh $<TARGET_FILE:transport-tests>
      $<TARGET_FILE:network-tests>)
  # The guest keeps real time, so its connections time out if other tests take its processor.
  set_tests_properties(soft-roce PROPERTIES
    ENVIRONMENT RXE_VM_CACHE=${PROJECT_BINARY_DIR}/rxe-vm
    SKIP_RETURN_CODE 77 COST 200 TIMEOUT 3600 LABELS full PROCESSORS 2)
endif()

# No test runs this, since all it shows is a fault of the guest's kernel.
find_library(RISER_VERBS_LIBRARY ibverbs)
if(RISER_VERBS_INCLUDE_DIR AND RISER_VERBS_LIBRARY)
  add_executable(rxe-lockup lockup/rxe_lockup.cpp)
  target_include_directories(rxe-lockup SYSTEM PRIVATE ${RISER_VERBS_INCLUDE_DIR})
  target_link_libraries(rxe-lockup PRIVATE riser_options ${RISER_VERBS_LIBRARY})
endif()
