#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "bootstrap/root_state.hpp"
#include "socket/service.hpp"

namespace riser {

/// A task of the event loop that hands each job's status table to its ranks. It is there before any
/// rank, so that one can fail or die at any moment and the rest still learn of it.
class BootstrapRoot {
 public:
  /// Has the bootstrap root of this process, which is started if need be, serve the id that it
  /// returns. Other nodes can connect if the id has addresses, and a port is to be had.
  static JobId adopt(JobId id);

  BootstrapRoot();
  BootstrapRoot(const BootstrapRoot&) = delete;
  BootstrapRoot& operator=(const BootstrapRoot&) = delete;
  ~BootstrapRoot();

  /// For rank 0 of an id without a creator: serves it under the Unix name that it has.
  void host(const JobId& id);
  /// Lets other nodes join by this port.
  void open_at(const JobId& id, std::shared_ptr<Listening> port);
  /// Fails the ranks that wait.
  void refuse(const JobId& id, const Error& cause);

 private:
  struct Job {
    Job(const JobId& id, std::function<void()> wake)
        : state(id), service(service_of(id, ServiceKind::root), id.secret, std::move(wake)) {}

    RootState state;
    Service service;
    std::deque<Connection> clients;  ///< Those that have yet to send a hello.
    bool has_failed = false;
  };

  void expect(const JobId& id);
  /// Says whether any job is under way.
  bool serve();
  static void hear_clients(Job& job);
  void make_room(const Error& cause);

  std::shared_ptr<ControlPlane> plane_ = ControlPlane::get();

  std::mutex mutex_;  ///< Guards the next three.
  std::map<JobId::Token, Job> jobs_;
  std::deque<JobId::Token> failed_;  ///< Those kept to tell latecomers why.
  /// Given up when the process has no descriptor left, so that a client can be told that.
  PrivateDescriptor spare_;

  std::optional<Listening> name_;
  std::optional<EventLoop::Task> task_;
};

}  // namespace riser
