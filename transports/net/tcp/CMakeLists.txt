riser_component(transport_tcp
  SOURCES address.cpp dial.cpp handshake.cpp interfaces.cpp listener.cpp send_queue.cpp siphash.cpp
          socket.cpp tcp_wire.cpp
  USES riser_base)
