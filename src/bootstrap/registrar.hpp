#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "bootstrap/enrolment.hpp"

namespace riser {

/// A thread that hands each job's board to its ranks. It is there before any rank, so that one can
/// fail or die at any moment and the rest still learn of it.
class Registrar {
 public:
  /// Has the registrar of this process, which is started if need be, serve the id that it returns.
  /// Other nodes can call if the id has addresses, and a port is to be had.
  static JobId adopt(JobId id);

  /// Serves this id, and others that name the same registrar.
  explicit Registrar(const JobId& id);
  Registrar(const Registrar&) = delete;
  Registrar& operator=(const Registrar&) = delete;
  ~Registrar();

  /// Takes calls from other nodes too, until no id needs that. Returns the port, which for 0 the
  /// system picks. A given port is opened only at `addresses`.
  std::uint16_t listen(std::uint16_t port, std::span<const tcp::Address> addresses = {});

 private:
  /// A caller on another node that has proved an id's secret, and has yet to greet.
  struct Newcomer {
    JobId::Token job;
    Mailbox mailbox;
    Deadline deadline;
  };

  void expect(const JobId& id);
  /// The job that a caller asks for, if there is one.
  Enrolment* activate(const JobId::Token& name);
  void serve();
  void serve_network();
  void review();
  void make_room() noexcept;

  std::string socket_name_;
  Doorway doorway_;
  std::atomic<bool> ending_{false};

  std::mutex mutex_;  ///< Guards what follows.
  std::map<JobId::Token, Enrolment> jobs_;
  std::set<JobId::Token> active_;    ///< Those that have had a caller and not ended,
  std::deque<JobId::Token> failed_;  ///< and those kept to tell latecomers why.
  std::optional<tcp::Listener> listener_;
  std::vector<Newcomer> newcomers_;
  /// Given up when the process has no descriptor left, so that callers can be told that.
  PrivateDescriptor spare_;

  std::thread thread_;
};

}  // namespace riser
