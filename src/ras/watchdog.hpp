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
#include <thread>
#include <vector>

#include "base/deadline.hpp"
#include "base/timeout.hpp"
#include "ras/stalls.hpp"
#include "status/diagnosis.hpp"
#include "status/liveness.hpp"

namespace riser {

class RasNetwork;

/// Keeps one rank's status up to date, watches the others from a thread, and holds the first error
/// that broke the rank. Any thread may call it, but only one at a time holds a barrier.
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
  [[nodiscard]] int rank() const { return options_.rank; }
  [[nodiscard]] RankStatus& status() const { return table_->status(rank()); }
  [[nodiscard]] Journal& journal() const { return journal_; }

  /// For a job on several nodes. The watchdog's thread runs the RAS network from now on.
  void attach_ras_network(std::unique_ptr<RasNetwork> ras_network);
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
  /// The two halves of leaving, for a process that exits with several ranks.
  void depart(RankState state) noexcept;
  void await_goodbye(double seconds) noexcept;
  /// Whether those would wait for ever, as when a signal handler exits from inside another member.
  [[nodiscard]] bool is_stuck();
  /// Looks for a failure now, and not at the next tick.
  [[nodiscard]] std::optional<Error> check_now();

  /// Does nothing in a barrier that has begun, except to throw the rank's failure.
  void begin_barrier();
  /// For a barrier that has to wait: throws the failure, which after too long is a timeout.
  void check_barrier();
  void end_barrier();

 private:
  struct LinkFailure {
    int peer;
    Error error;
    std::uint64_t time;
  };

  void watch();
  /// Takes the place of the sleep between two ticks, if there is a RAS network.
  bool serve_ras_network(std::unique_lock<std::mutex>& lock);
  void stop_ras_network(std::unique_lock<std::mutex>& lock);
  void tick();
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
  std::optional<Timeout> barrier_timeout_;

  std::mutex link_failure_mutex_;  ///< The other may be held while a warning is written.
  std::optional<LinkFailure> link_failure_;

  std::mutex mutex_;  ///< Guards what follows.
  std::condition_variable wakeup_;
  std::optional<Error> failure_;
  Executor executor_;
  RunningTime running_time_;
  std::list<std::function<void()>> subscribers_;
  std::vector<std::uint64_t*> stop_words_;
  std::map<int, ExitStatusReader> exit_readers_;
  Stalls stalls_;
  std::optional<Deadline> vanishing_;

  std::unique_ptr<RasNetwork> ras_network_;  ///< Only the thread uses it, but to wake it.
  bool failure_sent_ = false;                ///< To the other nodes.
  bool leaving_ = false;

  std::thread thread_;
  std::optional<std::stop_callback<std::function<void()>>> on_abort_;
};

}  // namespace riser
