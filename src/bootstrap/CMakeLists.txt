riser_component(bootstrap
  SOURCES client.cpp assembly.cpp bootstrap.cpp connection.cpp unix_listener.cpp root_state.cpp
          hello.cpp job_id.cpp tree.cpp root.cpp
  USES riser_watch)
set_source_files_properties(hello.cpp PROPERTIES
  COMPILE_DEFINITIONS RISER_VERSION="${PROJECT_VERSION}")
