riser_component(ras
  SOURCES deadlock.cpp ras_network.cpp reconnect.cpp stalls.cpp status_sync.cpp watchdog.cpp
  USES riser_bootstrap)
