#pragma once

#include <memory>
#include <mutex>

#include "base/event_loop.hpp"
#include "socket/acceptor.hpp"
#include "socket/dialer.hpp"

namespace riser {

/// What the communicators of a process share in order to reach other ranks outside their queues: an
/// event loop, a listener, and a socket to each process that they talk to. Use it through
/// Connection, Service and Listening. It ends with its last user, who must not be one of its tasks.
class ControlPlane {
 public:
  /// That of the calling thread's network namespace.
  static std::shared_ptr<ControlPlane> get();

  ControlPlane();
  ControlPlane(const ControlPlane&) = delete;
  ControlPlane& operator=(const ControlPlane&) = delete;
  /// Gives what has been posted a moment to arrive.
  ~ControlPlane();

  [[nodiscard]] EventLoop& loop() { return loop_; }
  /// Its listener's Unix name.
  [[nodiscard]] std::uint64_t name() const { return name_; }
  /// Sends what has been posted now, and not after the tasks that are due.
  void flush();

 private:
  friend class Connection;
  friend class Listening;
  friend class Service;

  struct Socket {
    std::unique_ptr<Multiplexer> multiplexer;
    std::optional<Target::Key> key;  ///< If this process made it.
    /// Runs while no connection uses it.
    std::optional<Deadline> unused = {};

    [[nodiscard]] bool is_finished();
  };

  /// With the lock held.
  void open(const Multiplexer::Shared& connection);
  EventLoop::Clock::time_point serve(std::vector<pollfd>& watched);
  void receive(const std::vector<pollfd>& watched);
  void close_finished_sockets();

  std::uint64_t name_ = random_number();
  EventLoop loop_{"riser-control"};

  std::mutex port_mutex_;  ///< Guards the next. It is taken before the other.
  std::weak_ptr<class Listening> port_;

  std::mutex mutex_;  ///< Guards what follows, and every connection and service.
  Acceptor acceptor_;
  Dialer dialer_;
  std::vector<Socket> sockets_;
  EventLoop::Clock::time_point next_tick_{};

  EventLoop::Task task_{loop_, [this](std::vector<pollfd>& watched) { return serve(watched); }};
};

}  // namespace riser
