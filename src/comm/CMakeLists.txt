riser_component(comm
  SOURCES
    aliasing.cpp
    peer_table.cpp
    copy_prover.cpp
    copy_staging.cpp
    planner.cpp
    fabric.cpp
    gateway.cpp
    group.cpp
    channel_layout.cpp
    memory.cpp
    split.cpp
    path_prover.cpp
    comm.cpp
    routing.cpp
    sharing.cpp
    snapshot_memory.cpp
    snapshots.cpp
    spans.cpp
    validation.cpp
  USES riser_bootstrap riser_collectives riser_exec_device riser_exec_host riser_topology
       riser_transport_net riser_transport_host riser_transport_p2p nlohmann_json::nlohmann_json)
