#pragma once

#include <poll.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "socket/socket.hpp"

namespace riser {

inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 20;

/// Appends a message as it goes over a socket: its length in 64 bits, and then its bytes.
void append_framed(std::string& stream, std::string_view message);

/// Whole messages over a stream socket, for a thread that must never wait for one peer.
class MessageSocket {
 public:
  enum class State : std::uint8_t {
    open,
    closed,  ///< The other end has hung up, or has sent a length above the limit.
    silent,  ///< Its node has stopped answering.
  };

  explicit MessageSocket(PrivateDescriptor socket) : socket_(std::move(socket)) {}

  [[nodiscard]] const PrivateDescriptor& socket() const { return socket_; }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool is_open() const { return state_ == State::open; }

  void post(std::string_view message) { append_framed(send_queue_, message); }
  /// Hands the kernel as much of what was posted as it takes.
  void send();
  [[nodiscard]] bool all_sent() const { return send_queue_.empty(); }

  /// Reads what has arrived. It can still be taken once the other end has gone.
  void receive();
  [[nodiscard]] std::optional<std::string> take();

  /// What to sleep on.
  [[nodiscard]] pollfd watched() const;

 private:
  void end(State state);

  PrivateDescriptor socket_;
  tcp::KeepAlive keep_alive_;
  State state_ = State::open;
  std::string send_queue_;
  std::size_t sent_bytes_ = 0;
  std::string received_;
  std::size_t taken_bytes_ = 0;
};

}  // namespace riser
