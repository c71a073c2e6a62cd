#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "base/fork.hpp"
#include "riser/error.hpp"
#include "socket/connect.hpp"
#include "socket/message_socket.hpp"

namespace riser {

/// Called again and again during a wait, and ends it by throwing.
using AbortCheck = std::function<void()>;

/// How often a wait on a socket calls its abort check.
inline constexpr int kPollMilliseconds = 50;

/// The other end has closed a connection. Why is for the status table to say.
class HungUp : public Error {
 public:
  using Error::Error;
};

Descriptor duplicate(const Descriptor& descriptor);

/// Connects to another node, and waits for as long as the peer may only be frozen or busy. Throws
/// tcp::ConnectError.
tcp::Socket connect_tcp(std::span<const tcp::Address> addresses, const tcp::ServiceId& service,
                        const tcp::Secret& secret, std::uint64_t client,
                        const AbortCheck& abort_check);

/// Whole messages over a stream socket, and descriptors over a Unix one.
class Connection {
 public:
  static constexpr std::size_t kMaxMessageBytes = riser::kMaxMessageBytes;

  Connection() = default;
  /// `peer` names the other end in messages.
  Connection(PrivateDescriptor socket, std::string peer, AbortCheck abort_check)
      : socket_(std::move(socket)), peer_(std::move(peer)), abort_check_(std::move(abort_check)) {}

  explicit operator bool() const { return static_cast<bool>(socket_); }
  [[nodiscard]] const PrivateDescriptor& socket() const { return socket_; }
  [[nodiscard]] PrivateDescriptor release() { return std::move(socket_); }
  [[nodiscard]] const std::string& peer() const { return peer_; }
  void set_abort_check(AbortCheck abort_check) { abort_check_ = std::move(abort_check); }

  /// Whether receiving would not wait, which includes that the other end has hung up.
  [[nodiscard]] bool is_readable() const;

  void send(std::string_view message) const;
  void send_all(std::span<const std::string> messages) const;
  [[nodiscard]] std::string receive() const;

  void send_descriptor(const Descriptor& descriptor) const;
  [[nodiscard]] Descriptor receive_descriptor() const;

  /// Unframed bytes, for the hello.
  void send_raw(std::span<const std::byte> bytes) const;

 private:
  void receive_raw(std::span<std::byte> bytes) const;

  /// Retries a non-blocking system call until it moves at least one byte.
  template <class Attempt>
  std::size_t transfer(short event, Attempt attempt) const;

  PrivateDescriptor socket_;
  std::string peer_;
  AbortCheck abort_check_;
};

}  // namespace riser
