riser_component(socket
  SOURCES address.cpp connect.cpp handshake.cpp interfaces.cpp listener.cpp message_socket.cpp
          siphash.cpp socket.cpp
  USES riser_status)
