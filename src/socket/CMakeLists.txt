riser_component(socket
  SOURCES acceptor.cpp address.cpp connect.cpp connection.cpp control_plane.cpp dialer.cpp
          handshake.cpp interfaces.cpp listener.cpp message_socket.cpp multiplexer.cpp service.cpp
          siphash.cpp socket.cpp unix.cpp
  USES riser_status)
