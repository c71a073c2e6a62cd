#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "base/posix.hpp"

namespace riser {

/// Whole messages and descriptors over a Unix stream socket to one rank.
class Connection {
 public:
  static constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 20;

  Connection() = default;
  Connection(Descriptor socket, int peer, double timeout_seconds)
      : socket_(std::move(socket)), peer_(peer), timeout_seconds_(timeout_seconds) {}

  explicit operator bool() const { return static_cast<bool>(socket_); }

  void send(std::string_view message) const;
  [[nodiscard]] std::string receive() const;

  void send_descriptor(const Descriptor& descriptor) const;
  [[nodiscard]] Descriptor receive_descriptor() const;

  /// Unframed bytes, for the greeting.
  void send_raw(std::span<const std::byte> bytes) const;

 private:
  void receive_raw(std::span<std::byte> bytes) const;

  /// Retries a non-blocking system call until it moves at least one byte.
  template <class Attempt>
  std::size_t transfer(short event, Attempt attempt) const;

  Descriptor socket_;
  int peer_ = 0;
  double timeout_seconds_ = 0;
};

/// How often a wait on a socket looks at its deadline.
inline constexpr int kPollMilliseconds = 50;

}  // namespace riser
