#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "bootstrap/root_state.hpp"

namespace riser {

/// A thread that hands each job's status table to its ranks. It is there before any rank, so that
/// one can fail or die at any moment and the rest still learn of it.
class BootstrapRoot {
 public:
  /// Has the bootstrap root of this process, which is started if need be, serve the id that it
  /// returns. Other nodes can connect if the id has addresses, and a port is to be had.
  static JobId adopt(JobId id);

  /// Serves this id, and others that name the same bootstrap root.
  explicit BootstrapRoot(const JobId& id);
  BootstrapRoot(const BootstrapRoot&) = delete;
  BootstrapRoot& operator=(const BootstrapRoot&) = delete;
  ~BootstrapRoot();

  /// Accepts connections from other nodes too, until no id needs that. Returns the port, which for
  /// 0 the system picks. A given port is opened only at `addresses`.
  std::uint16_t listen(std::uint16_t port, std::span<const tcp::Address> addresses = {});

 private:
  /// A client on another node that has proved an id's secret, and has yet to send its hello.
  struct PendingConnection {
    JobId::Token job;
    MessageSocket socket;
    Deadline deadline;
  };

  void expect(const JobId& id);
  /// The job that a client asks for, if there is one.
  RootState* activate(const JobId::Token& name);
  void serve();
  void serve_network();
  void review();
  void make_room() noexcept;

  std::string socket_name_;
  UnixListener unix_listener_;
  std::atomic<bool> ending_{false};

  std::mutex mutex_;  ///< Guards what follows.
  std::map<JobId::Token, RootState> jobs_;
  std::set<JobId::Token> active_;    ///< Those that have had a client and not ended,
  std::deque<JobId::Token> failed_;  ///< and those kept to tell latecomers why.
  std::optional<tcp::Listener> listener_;
  std::vector<PendingConnection> pending_;
  /// Given up when the process has no descriptor left, so that clients can be told that.
  PrivateDescriptor spare_;

  std::thread thread_;
};

}  // namespace riser
