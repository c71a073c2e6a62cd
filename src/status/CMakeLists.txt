riser_component(status
  SOURCES diagnosis.cpp finding.cpp liveness.cpp ops.cpp report.cpp status_table.cpp
  USES riser_collectives riser_ccnuma)
