riser_component(transport_tcp
  SOURCES send_queue.cpp tcp_wire.cpp
  USES riser_socket)
