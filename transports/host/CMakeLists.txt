riser_component(transport_host SOURCES host_window.cpp USES riser_hip)
