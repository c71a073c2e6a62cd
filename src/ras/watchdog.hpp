#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/deadline.hpp"
#include "base/shutdown.hpp"
#include "ras/stalls.hpp"
#include "socket/control_plane.hpp"
#include "status/diagnosis.hpp"
#include "status/liveness.hpp"

namespace riser {

class RasNetwork;

/// Keeps one rank's status up to date, watches the others from the event loop, and holds the first
/// error that broke the rank. Any thread may call it, but only one at a time holds a barrier.
class Watchdog {
 public:
  struct Options {
    int rank = 0;
    double timeout_seconds = 0;
    std::string name = {};    ///< Of the communicator, for messages.
    std::string device = {};  ///< For `riser status`.
    std::stop_token aborted = {};
  };

  /// While it lives, a failure sets a word to kStopped, unless that is set already.
  using StopWord = std::unique_ptr<std::uint64_t, std::function<void(std::uint64_t*)>>;
  static constexpr std::uint64_t kStopped = 1;

  /// While it lives, a function is called at each tick.
  using Subscription = std::shared_ptr<void>;

  /// What the executor is asked, until the rank fails or leaves.
  struct Executor {
    std::function<std::optional<Finding>()> fault;
    std::function<Backlog()> backlog;
  };

  /// Returns once the rank shows as joining, in the first barrier.
  Watchdog(SharedStatusTable table, Options options);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  [[nodiscard]] const StatusTable& table() const { return *table_; }
  [[nodiscard]] const SharedStatusTable& shared_table() const { return table_; }
  [[nodiscard]] int rank() const { return options_.rank; }
  [[nodiscard]] RankStatus& status() const { return table_->status(rank()); }
  [[nodiscard]] Journal& journal() const { return journal_; }

  /// For a job on several nodes: what its RAS network is made with, and then given to.
  [[nodiscard]] std::function<void()> waker() const { return task_->waker(); }
  void attach_ras_network(std::unique_ptr<RasNetwork> ras_network);
  /// Once this node's ranks are attached, so that it can tell later how each process has ended.
  void watch_processes();
  /// After a change to the status's child fields, which other nodes should get at once.
  void announce_child();

  /// Ends initialisation.
  void start_running(Executor executor);

  /// Costs one load while all is well.
  [[nodiscard]] std::optional<Error> failure();
  [[nodiscard]] StopWord stop_on_failure(std::uint64_t& word);
  /// `tick` must not call the watchdog back, but for its status table, its journal and warn().
  [[nodiscard]] Subscription at_each_tick(std::function<void()> tick);
  void warn(std::string_view text) const;

  /// These end the rank's calls for good. The first failure is the one that stays.
  void fail(const Error& error);
  void abort();
  /// The data connection to `peer` has failed. The rank fails with `error`, unless the status table
  /// shows a better cause within a second. It waits for nothing.
  void report_link_failure(int peer, const Error& error);
  /// For a rank whose calls are over. It also ends the watching, which on the last rank of a
  /// node may go on a little longer.
  void leave() noexcept;
  /// Looks for a failure now, and not at the next tick.
  [[nodiscard]] std::optional<Error> check_now();

  /// Throws the failure, which after too long in one barrier is a timeout.
  void check_barrier();

 private:
  struct LinkFailure {
    int peer;
    Error error;
    std::uint64_t time;
  };

  using Lock = std::unique_lock<std::mutex>;

  /// Empty if it takes longer. A signal handler may call exit() on a thread that holds it.
  [[nodiscard]] Lock lock_within(double seconds);
  void depart(RankState state) noexcept;
  void await_goodbye(Lock& lock, double seconds) noexcept;

  /// The task's step.
  EventLoop::Clock::time_point watch();
  /// Says whether it is done.
  bool stop_ras_network();
  void tick();
  /// Changes with whatever could fail a rank that has no open call.
  [[nodiscard]] std::uint64_t digest(const Backlog& backlog) const;
  /// Says whether there is anything left to watch closely.
  bool review(double now, const Backlog& backlog);
  /// Fails the rank if the status table shows a cause, or after a short wait if a link has failed.
  void check_for_failure(std::unique_lock<std::mutex>& lock);
  void record_deaths();
  ExitStatusReader& exit_reader_of(int peer);
  [[nodiscard]] std::optional<Diagnosis> diagnose() const;
  [[nodiscard]] std::optional<LinkFailure> link_failure();
  [[nodiscard]] Diagnosis explain(const LinkFailure& link_failure) const;
  [[nodiscard]] Diagnosis blame_self(const Error& error) const;
  [[nodiscard]] Diagnosis time_out(const OpId& stalled) const;
  void set_failure(const Diagnosis& diagnosis);
  void stop_calls(const Error& error);
  [[nodiscard]] std::string with_name(std::string_view text) const;

  SharedStatusTable table_;
  Options options_;
  Journal& journal_;
  std::shared_ptr<ControlPlane> plane_ = ControlPlane::get();
  LivenessFutex liveness_futex_{status()};
  std::uint64_t timed_barrier_ = 0;
  Timeout barrier_timeout_{0};

  std::mutex link_failure_mutex_;  ///< The other may be held while a warning is written.
  std::optional<LinkFailure> link_failure_;
  std::atomic<bool> has_link_failure_{false};

  std::mutex mutex_;  ///< Guards what follows.
  std::condition_variable wakeup_;
  std::optional<Error> failure_;
  Executor executor_;
  RunningTime running_time_;
  std::list<std::function<void()>> subscribers_;
  std::vector<std::uint64_t*> stop_words_;
  std::map<int, std::shared_ptr<ExitStatusReader>> exit_readers_;
  Stalls stalls_;
  std::optional<Deadline> vanishing_;
  EventLoop::Clock::time_point next_tick_{};
  std::optional<std::uint64_t> idle_digest_;  ///< As of a review that left nothing to watch.

  std::unique_ptr<RasNetwork> ras_network_;
  bool failure_sent_ = false;        ///< To the other nodes.
  std::optional<Deadline> leaving_;  ///< For explaining deaths, once the rank has left.

  /// An exit reads it without the lock, which a stuck event loop may hold.
  std::atomic<bool> is_saying_goodbye_{false};
  std::optional<EventLoop::Task> task_;
  std::list<AtExit> at_exit_;
  std::optional<std::stop_callback<std::function<void()>>> on_abort_;
};

}  // namespace riser
