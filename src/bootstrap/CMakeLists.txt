riser_component(bootstrap
  SOURCES bootstrap.cpp connection.cpp job_id.cpp local_bootstrap.cpp rendezvous.cpp
  USES riser_base)
