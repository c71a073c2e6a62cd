riser_component(transport_p2p SOURCES peer_window.cpp USES riser_hip)
