riser_component(transport_net
  SOURCES net_buffers.cpp negotiation.cpp peer_link.cpp pool.cpp proxy.cpp connector.cpp
  USES riser_ccnuma riser_transport_tcp riser_transport_verbs)
