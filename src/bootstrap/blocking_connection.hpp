#pragma once

#include <span>
#include <string>

#include "socket/connection.hpp"

namespace riser {

/// The other end has closed a connection. Why is for the status table to say.
class HungUp : public Error {
 public:
  using Error::Error;
};

/// The exception in flight. But a connection may close a little before anybody says why, and the
/// peer may only be a relay. So for HungUp, it is whatever `abort_check` throws within a while.
Error explained(const AbortCheck& abort_check);

/// A connection for a thread that waits.
class BlockingConnection {
 public:
  BlockingConnection() = default;
  /// `peer` names the other end in messages.
  BlockingConnection(Connection connection, std::string peer, AbortCheck abort_check)
      : connection_(std::move(connection)),
        peer_(std::move(peer)),
        abort_check_(std::move(abort_check)) {}

  explicit operator bool() const { return static_cast<bool>(connection_); }
  [[nodiscard]] const Connection& connection() const { return connection_; }
  [[nodiscard]] const std::string& peer() const { return peer_; }
  void set_abort_check(AbortCheck abort_check) { abort_check_ = std::move(abort_check); }

  /// Waits for as long as the peer may only be frozen or busy. Throws as Connection::has_opened().
  void await_opening() const;

  void send(const std::string& message, Descriptor descriptor = {}) const {
    send_all({&message, 1}, std::move(descriptor));
  }
  void send_all(std::span<const std::string> messages, Descriptor descriptor = {}) const;
  [[nodiscard]] Message receive() const;
  /// Throws unless the message has brought one.
  [[nodiscard]] Descriptor descriptor_of(Message message) const;

 private:
  void await(Connection::Event event) const;
  [[noreturn]] void fail_as_ended() const;

  Connection connection_;
  std::string peer_;
  AbortCheck abort_check_;
};

}  // namespace riser
