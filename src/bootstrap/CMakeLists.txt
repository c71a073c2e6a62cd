riser_component(bootstrap
  SOURCES bootstrap.cpp client.cpp connection.cpp hello.cpp job_id.cpp join.cpp peer_table.cpp
          root.cpp root_state.cpp tree.cpp unix_listener.cpp
  USES riser_hip riser_ras riser_topology nlohmann_json::nlohmann_json)
set_source_files_properties(hello.cpp PROPERTIES
  COMPILE_DEFINITIONS RISER_VERSION="${PROJECT_VERSION}")
