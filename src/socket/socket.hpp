// TCP sockets, and how to tell that the other node has gone.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>

#include "base/fork.hpp"
#include "socket/address.hpp"

namespace riser::tcp {

/// A socket that does not block, has no delay for small writes, and is kept alive. It has read
/// nothing beyond the handshake.
using Socket = PrivateDescriptor;

/// Empty if the kernel lacks this family. Those that a listening one accepts inherit its options.
Socket open_socket(int family);

/// An Address as system calls want it.
struct SystemAddress {
  SystemAddress() = default;
  explicit SystemAddress(const Address& address);

  [[nodiscard]] int family() const { return storage.ss_family; }
  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
};

/// Nothing for null, and for families other than IPv4 and IPv6.
std::optional<Address> address_from(const sockaddr* address);

/// Zeros if the socket has none.
Address own_address(const Socket& socket);
Address peer_address(const Socket& socket);

/// Whether the kernel has put every byte that it was given on the network.
bool is_transmitted(const Socket& socket);
/// Whether the other node has acknowledged them all.
bool is_delivered(const Socket& socket);

/// Watches one socket, whose owner keeps reading it. Both kernels send a probe each second that
/// they have nothing else to send, so a healthy path is never silent for long.
class KeepAlive {
 public:
  /// Throws, with the cause, once nothing at all has come from the other node for about 7 s. A
  /// process that is frozen or reads nothing does not count. Ask twice a second, or more often.
  void require(const Socket& socket);

 private:
  std::int64_t asked_ms_ = 0;
  std::int64_t silent_ms_ = 0;
  std::uint32_t segments_ = 0;
};

}  // namespace riser::tcp
