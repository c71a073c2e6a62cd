riser_component(exec_host
  SOURCES codec.cpp host_executor.cpp reduce.cpp wait.cpp
  USES riser_exec riser_transport_host)
target_include_directories(riser_exec_host SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})
# Highway includes it again for each instruction set.
set_source_files_properties(reduce.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
