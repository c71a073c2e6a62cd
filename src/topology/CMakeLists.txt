riser_component(topology SOURCES discovery.cpp route.cpp USES riser_base)
target_include_directories(riser_topology SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
