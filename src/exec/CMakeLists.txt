riser_component(exec
  SOURCES program.cpp
  USES riser_status riser_hip)
