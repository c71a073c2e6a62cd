riser_component(watch
  SOURCES status_table.cpp deadlock.cpp diagnosis.cpp ras_network.cpp exit_hook.cpp liveness.cpp message_socket.cpp
          status_sync.cpp progress.cpp report.cpp rank_directory.cpp reconnect.cpp stalls.cpp watchdog.cpp
  USES riser_exec riser_transport_tcp)
