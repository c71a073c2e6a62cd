riser_component(bootstrap
  SOURCES blocking_connection.cpp bootstrap.cpp client.cpp hello.cpp job_id.cpp joiner.cpp
          peer_table.cpp rank_directory.cpp root.cpp root_state.cpp tree.cpp
  USES riser_hip riser_socket riser_topology)
set_source_files_properties(hello.cpp PROPERTIES
  COMPILE_DEFINITIONS RISER_VERSION="${PROJECT_VERSION}")
