#pragma once

#include <functional>
#include <memory>
#include <span>

#include "socket/control_plane.hpp"

namespace riser {

/// Called again and again during a wait, and ends it by throwing.
using AbortCheck = std::function<void()>;

/// Whole messages, in order, between a client and a service. It takes no descriptor of its own. One
/// thread uses it at a time, and only wait() blocks.
class Connection {
 public:
  using Stage = ConnectionState::Stage;

  Connection() = default;
  /// Begins to connect. A first message goes along, unless it is empty. The event loop calls `wake`
  /// after each change, with the control plane locked.
  explicit Connection(Target target, std::string first_message = {},
                      std::function<void()> wake = {}, double connect_seconds = timeouts::kConnect);
  Connection(Connection&&) noexcept = default;
  Connection& operator=(Connection&& other) noexcept;
  /// What has been posted still arrives.
  ~Connection();

  explicit operator bool() const { return state_ != nullptr; }
  [[nodiscard]] Stage stage() const;
  /// Whether the service has taken it. Throws if none will: tcp::ConnectError, with the code
  /// `system` for a process that has no descriptor for it, or else this process's own error.
  [[nodiscard]] bool has_opened() const;
  /// Whether no more can come, after what take() still has.
  [[nodiscard]] bool has_ended() const { return stage() > Stage::open; }
  /// Throws if it has ended for a cause in this process.
  void require_sound() const;

  // For one that has opened.

  [[nodiscard]] std::uint64_t client() const { return state_->hello.client; }
  /// Nothing on this node.
  [[nodiscard]] const std::optional<tcp::Address>& peer() const { return state_->peer; }

  /// From now on, it ends only if the kernel gives its socket up. That is for a connection that
  /// cannot be made again, and whose user learns of a lost node in another way.
  void outlast_silence() const;

  /// Leaves the sending to the event loop. One that has ended drops the message.
  void post(std::string_view message, Descriptor descriptor = {}) const;
  /// Whether the other process is not reading, so that whatever is posted piles up.
  [[nodiscard]] bool is_congested() const;
  /// Sends as much as the kernel takes, and leaves the rest to the event loop. A descriptor goes
  /// with the first message.
  void send(std::span<const std::string> messages, Descriptor descriptor = {}) const;
  /// Whether the kernel has all that send() was given.
  [[nodiscard]] bool has_sent() const;
  [[nodiscard]] std::optional<Message> take() const;

  enum class Event : std::uint8_t { opened, sent, received };
  /// Sleeps until that has happened or the connection has ended, or else for a tick. Says which.
  [[nodiscard]] bool wait(Event event) const;

 private:
  friend class Service;

  Connection(std::shared_ptr<ControlPlane> plane, Multiplexer::Shared state)
      : plane_(std::move(plane)), state_(std::move(state)) {}

  std::shared_ptr<ControlPlane> plane_;
  Multiplexer::Shared state_;
};

/// Leaves one message with a service, for a process that may have no thread to spare. It waits for
/// no process of this node, and says whether any has the target's name.
bool send_once(const Target& target, std::string_view message, const AbortCheck& abort_check);

}  // namespace riser
