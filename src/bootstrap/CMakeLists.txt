riser_component(bootstrap
  SOURCES admission.cpp bootstrap.cpp connection.cpp doorway.cpp enrolment.cpp greeting.cpp
          job_id.cpp local_bootstrap.cpp registrar.cpp
  USES riser_watch)
set_source_files_properties(greeting.cpp PROPERTIES
  COMPILE_DEFINITIONS RISER_VERSION="${PROJECT_VERSION}")
