// Many connections over one socket between two processes. The control plane's lock guards it all.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "riser/error.hpp"
#include "socket/handshake.hpp"
#include "socket/message_socket.hpp"

namespace riser {

class Multiplexer;

/// What a client connects to.
struct Target {
  /// The listener's Unix name. On another node, it only tells whether a socket leads there already.
  std::uint64_t listener;
  std::vector<tcp::Address> addresses;  ///< None on this node.
  tcp::ServiceId service;
  tcp::Secret secret;
  std::uint64_t client = 0;  ///< Who connects, by a number that the service knows.

  [[nodiscard]] bool is_local() const { return addresses.empty(); }
  /// Targets that have it in common share a socket.
  using Key = std::pair<std::uint64_t, std::uint16_t>;
  [[nodiscard]] Key key() const { return {listener, is_local() ? 0 : addresses.front().port}; }
};

/// Whoever waits for a connection or a service: a thread, or a task of an event loop.
struct Waiter {
  std::condition_variable changed;
  std::function<void()> wake;  ///< May be empty.

  void notify() {
    changed.notify_all();
    if (wake) wake();
  }
};

/// One end of a connection.
struct ConnectionState : Waiter {
  enum class Stage : std::uint8_t {
    connecting,
    open,
    // The ways in which an open one ends,
    closed,
    silent,
    // and one that never opened.
    absent,   ///< Nobody has that Unix name.
    refused,  ///< The node has answered, but nobody there serves the target.
    unreachable,
    failed,  ///< Either kind, for a cause in this process.
  };

  Stage stage = Stage::connecting;
  std::optional<Error> cause;  ///< For the last three.
  Multiplexer* multiplexer = nullptr;
  std::uint32_t number = 0;
  std::deque<Message> inbox;
  std::uint64_t unsent = 0;          ///< The number of a message that a thread waits to see sent.
  std::optional<tcp::Address> peer;  ///< On another node.
  tcp::handshake::Hello hello{};
  bool outlasts_silence = false;

  // Only at the client's end.
  Target target{};
  std::string first_message;
  double connect_seconds = 0;
  Deadline nearly_late{0};  ///< From then on, it need not repeat a try that has just timed out.

  void end(Stage last, const std::optional<Error>& why = std::nullopt) noexcept;
};

/// Only the process that made the socket opens connections over it, so that two processes never
/// have to agree on which socket to keep. Each opens with a Hello and its Answer, since the socket
/// may have been made for another job.
class Multiplexer {
 public:
  using Shared = std::shared_ptr<ConnectionState>;
  /// Takes a new connection, and returns its service's secret. Nothing refuses it.
  using Admit = std::function<std::optional<tcp::Secret>(const Shared&)>;

  /// `admit` is empty at the end that made the socket.
  Multiplexer(PrivateDescriptor socket, bool is_local, Admit admit = {});
  Multiplexer(const Multiplexer&) = delete;
  Multiplexer& operator=(const Multiplexer&) = delete;
  ~Multiplexer() { end(ConnectionState::Stage::closed); }

  [[nodiscard]] MessageSocket& socket() { return socket_; }
  [[nodiscard]] bool is_local() const { return !peer_; }
  [[nodiscard]] bool is_unused() const { return connections_.empty(); }
  /// One that has fallen out of use takes no more, since its name may have passed to another
  /// process. One that has been silent may send again only after a long pause.
  [[nodiscard]] bool takes_connections() const { return !is_unused() && !has_been_silent_; }
  [[nodiscard]] bool has_been_used() const { return has_been_used_; }
  [[nodiscard]] bool has_ended() const { return has_ended_; }
  /// Whether closing the socket would lose nothing.
  [[nodiscard]] bool is_drained() const;

  void open(const Shared& connection) noexcept;
  std::uint64_t post(const ConnectionState& connection, std::string_view message,
                     Descriptor descriptor);
  void close(ConnectionState& connection) noexcept;
  void send();
  /// Returns the connections that were still opening when a peer on another node hung up. That may
  /// only have given the socket up, so they need a new one.
  [[nodiscard]] std::vector<Shared> receive();

  // For a process that has no control plane, or no descriptor for it.

  /// What opens a connection, and brings its first message.
  static std::string opening(const tcp::handshake::Hello& hello, std::string_view first_message);
  /// Answers an opening with an error, and returns its hello.
  static tcp::handshake::Hello turn_away(MessageSocket& socket, std::string_view opening,
                                         const Error& error);

 private:
  void check_keep_alive();
  void handle(Message frame);
  void handle_opening(std::uint32_t number, std::string_view body);
  void end(ConnectionState::Stage stage, const std::optional<Error>& cause = {}) noexcept;

  MessageSocket socket_;
  tcp::KeepAlive keep_alive_;
  std::optional<tcp::Address> peer_;
  Admit admit_;
  std::map<std::uint32_t, Shared> connections_;
  std::uint32_t last_number_ = 0;
  int refusals_ = 0;
  bool is_other_users_ = false;
  bool has_been_used_ = false;
  bool has_been_silent_ = false;
  bool has_ended_ = false;
};

}  // namespace riser
