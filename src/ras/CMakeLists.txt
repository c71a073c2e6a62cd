riser_component(ras
  SOURCES deadlock.cpp exit_hook.cpp rank_directory.cpp ras_network.cpp reconnect.cpp stalls.cpp
          status_sync.cpp watchdog.cpp
  USES riser_socket)
