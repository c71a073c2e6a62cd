riser_component(watch
  SOURCES board.cpp diagnosis.cpp lifeline.cpp progress.cpp report.cpp watchdog.cpp
  USES riser_exec)
