riser_component(topology
  SOURCES
    discovery.cpp
    freeze.cpp
    hwloc_binding.cpp
    hwloc_machine.cpp
    ipc_mode.cpp
    kfd.cpp
    machine.cpp
    pcie_link.cpp
    peer_access.cpp
    profile.cpp
    report.cpp
    ring_order.cpp
    route.cpp
    stored.cpp
    system_files.cpp
  USES riser_base nlohmann_json::nlohmann_json)
target_include_directories(riser_topology SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
