# The calls of the programs that Riser serves, in the order in which they make them.
riser_tests(client-tests FOLDERS . USES rank_support ${CMAKE_DL_LIBS})

# Python cannot load a sanitized library.
if(NOT RISER_SANITIZE)
  add_test(NAME vllm COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/vllm_test.py -v)
  set_tests_properties(vllm PROPERTIES TIMEOUT 900 LABELS sweep
    ENVIRONMENT "VLLM_NCCL_SO_PATH=$<TARGET_FILE:rccl>;HIP_RUNTIME=$<TARGET_FILE:vgpu>")
endif()
