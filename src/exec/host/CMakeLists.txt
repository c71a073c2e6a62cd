riser_component(exec_host
  SOURCES codec.cpp host_executor.cpp reduce.cpp run_job.cpp single_copy.cpp wait.cpp
  USES riser_exec riser_transport_host)
target_include_directories(riser_exec_host SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})
# Highway includes it again for each instruction set.
set_source_files_properties(reduce.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Joining two words in a vector register, only to store them, slows a small call.
set_source_files_properties(host_executor.cpp run_job.cpp
  PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
