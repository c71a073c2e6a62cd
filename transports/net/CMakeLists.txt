riser_component(transport_net
  SOURCES connector.cpp link_speeds.cpp negotiation.cpp net_buffers.cpp net_transport.cpp
          peer_link.cpp pool.cpp proxy.cpp
  USES riser_transport_host riser_transport_tcp riser_transport_verbs)
