// The control plane's framing.
#pragma once

#include <poll.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "base/deadline.hpp"
#include "socket/socket.hpp"

namespace riser {

inline constexpr std::size_t kMaxMessageBytes = std::size_t{1} << 20;

struct Message {
  enum class Attachment : std::uint8_t {
    none,
    descriptor,
    not_sent,      ///< This user has too many descriptors on their way.
    not_received,  ///< This process has too many open.
  };

  std::string bytes;
  Attachment attachment = Attachment::none;
  Descriptor descriptor = {};
};

/// Whole messages over a stream socket, for a thread that must never wait for one peer. Over a Unix
/// socket, each may bring a descriptor.
class MessageSocket {
 public:
  enum class State : std::uint8_t {
    open,
    closed,  ///< The other end has hung up, or has sent a length above the limit.
    silent,  ///< The kernel has given up on its node.
  };

  explicit MessageSocket(PrivateDescriptor socket) : socket_(std::move(socket)) {}

  [[nodiscard]] const PrivateDescriptor& socket() const { return socket_; }
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool is_open() const { return state_ == State::open; }

  /// Returns the number that has_sent() knows the message by.
  std::uint64_t post(std::string_view message, Descriptor descriptor = {});
  /// Hands the kernel as much of what was posted as it takes.
  void send();
  [[nodiscard]] bool has_sent(std::uint64_t number) const { return sent_ >= number; }
  [[nodiscard]] bool all_sent() const { return send_queue_.empty(); }
  /// Whether the last send() left anything.
  [[nodiscard]] bool is_congested() const { return is_congested_; }
  /// Whether send() has to be tried again although the socket has room.
  [[nodiscard]] bool is_held_back() const { return held_back_.has_value(); }

  /// Reads what has arrived. It can still be taken once the other end has gone.
  void receive();
  [[nodiscard]] std::optional<Message> take();

  /// What to sleep on.
  [[nodiscard]] pollfd watched() const;

 private:
  struct Header {
    std::uint32_t bytes;
    Message::Attachment attachment;
    std::array<std::uint8_t, 3> zeros{};
  };
  struct Outgoing {
    std::uint64_t position;  ///< Of its header, among all bytes posted.
    Descriptor descriptor;
  };

  /// Says whether to go on.
  bool send_some();
  void give_up_descriptor();
  void end(State state);

  PrivateDescriptor socket_;
  State state_ = State::open;

  std::string send_queue_;
  std::uint64_t queue_start_ = 0;  ///< Positions among all bytes posted.
  std::uint64_t sent_ = 0;
  std::deque<Outgoing> outgoing_;
  std::optional<Timeout> held_back_;
  bool is_congested_ = false;

  std::string received_;
  std::size_t taken_bytes_ = 0;
  std::deque<Descriptor> incoming_;  ///< An empty one for each that the kernel had to drop.
};

}  // namespace riser
