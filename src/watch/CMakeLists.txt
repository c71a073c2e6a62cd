riser_component(watch
  SOURCES board.cpp deadlock.cpp diagnosis.cpp envoy.cpp last_words.cpp lifeline.cpp mailbox.cpp
          mirror.cpp progress.cpp report.cpp roster.cpp search.cpp stalls.cpp watchdog.cpp
  USES riser_exec riser_transport_tcp)
