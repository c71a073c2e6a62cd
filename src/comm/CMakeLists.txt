riser_component(comm
  SOURCES aliasing.cpp channel_layout.cpp comm.cpp compression.cpp group.cpp join.cpp memory.cpp planner.cpp routing.cpp
          snapshot_memory.cpp snapshots.cpp spans.cpp split.cpp start.cpp transports.cpp
          validation.cpp calibration/calibration.cpp calibration/call_timer.cpp
          calibration/crossovers.cpp calibration/profiles.cpp
  USES riser_exec_host riser_one_sided riser_transport_net)
