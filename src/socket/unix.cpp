#include "socket/unix.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"

namespace riser {
namespace {

/// Calls bind or connect.
int use_name(int (*call)(int, const sockaddr*, socklen_t), const PrivateDescriptor& socket,
             std::uint64_t name) {
  sockaddr_un address{AF_UNIX, {}};
  // The leading zero makes it abstract.
  const std::size_t letters =
      formatted("riser-{:016x}", name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + letters);
}

PrivateDescriptor open_socket() {
  reserve_standard_descriptors();
  return PrivateDescriptor(
      {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "open a socket"});
}

}  // namespace

bool is_own_user(const PrivateDescriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

PrivateDescriptor listen_unix(std::uint64_t name) {
  PrivateDescriptor listener = open_socket();
  if (use_name(bind, listener, name) != 0) {
    if (errno == EADDRINUSE) return {};
    fail_with_errno("name a socket");
  }
  if (listen(listener.get(), SOMAXCONN) != 0) fail_with_errno("listen for the other ranks");
  return listener;
}

std::optional<PrivateDescriptor> accept_unix(const PrivateDescriptor& listener) {
  // accept() wants a free descriptor even when nobody is connecting.
  if (pollfd waiting{listener.get(), POLLIN, 0}; poll(&waiting, 1, 0) <= 0) return std::nullopt;
  reserve_standard_descriptors();
  const int result = accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (result < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED))
    return std::nullopt;
  return PrivateDescriptor({result, "accept a rank's connection"});
}

std::optional<PrivateDescriptor> connect_unix(std::uint64_t name) {
  PrivateDescriptor socket = open_socket();
  if (use_name(connect, socket, name) != 0) {
    if (errno == ECONNREFUSED) return PrivateDescriptor();
    if (errno == EAGAIN || errno == EINTR) return std::nullopt;
    fail_with_errno("connect to the other ranks");
  }
  return socket;
}

bool is_listening(std::uint64_t name) {
  const std::optional<PrivateDescriptor> socket = connect_unix(name);
  return !socket || *socket;
}

}  // namespace riser
