riser_component(transport_p2p
  SOURCES p2p_transport.cpp path_prover.cpp peer_window.cpp sharing.cpp
  USES riser_transport_host)
