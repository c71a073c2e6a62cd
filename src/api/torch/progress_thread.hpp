#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>

#include "api/torch/open_work.hpp"
#include "api/torch/operation.hpp"

namespace riser {
class Comm;
}

namespace riser::pytorch {

class Runner;

/// A host rank whose operations go on while their callers do other things. Any thread may use it.
///
/// Threads take turns to drive the rank. Its own does so when nobody waits, and a caller that waits
/// does so itself, which spares it two changes of thread. An idle rank gives its thread up.
class ProgressThread {
 public:
  struct Membership {
    std::string id;  ///< From one rank's new_id(). A child needs none.
    int rank;
    int size;
    double timeout_seconds;
    std::string name;
    std::vector<int> members = {};  ///< As ranks of the default group. None for that itself.
  };

  static std::string new_id();
  /// Collective. It calls `on_wait` while it waits, and gives up if that throws.
  static std::shared_ptr<ProgressThread> join(const Membership& membership,
                                              const std::function<void()>& on_wait);
  /// Fails if the default group, where that is Riser's, shows that one of these will never join.
  static void require_members(std::span<const int> members, double waited_seconds);
  /// For a process that exits. It gives every group's operations a moment to end, and then aborts
  /// them. `waits_for_peers` waits longer for collectives and sends, but not while a peer waits for
  /// a call that this process has not made.
  static void drain_all(bool waits_for_peers);
  /// Whether this thread is driving a rank, and so must not wait for anything else.
  static bool is_driving_here();

  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;

  /// As join(), among these `ranks` of this group, in their new order. This group may be broken.
  std::shared_ptr<ProgressThread> join_child(const Membership& membership,
                                             const std::vector<int>& ranks,
                                             const std::function<void()>& on_wait);

  /// `will_drive` says that the caller goes straight on to drive().
  void submit(Operation operation, bool will_drive);
  /// Drives the rank until an operation has set `ended`, unless another thread is driving.
  void drive(const std::atomic<bool>& ended);

  /// Ends all operations with an error, without the peers.
  void abort();
  /// Completes collectives and sends, fails the receives that are left, and leaves.
  void close();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Enough = std::function<bool()>;
  using MakeComm = std::function<std::shared_ptr<Comm>(const std::stop_token& aborted)>;

  static std::shared_ptr<ProgressThread> start(const Membership& membership,
                                               const MakeComm& make_comm,
                                               const std::function<void()>& on_wait);
  explicit ProgressThread(std::shared_ptr<Comm> comm);
  ~ProgressThread();

  [[nodiscard]] bool is_inherited() const;
  void require_own_process() const;
  void require_open() const;
  [[nodiscard]] bool has_work() const { return unfinished_ || !inbox_.empty(); }
  [[nodiscard]] bool is_busy();
  [[nodiscard]] bool owes_peers() const { return owes_peers_; }
  [[nodiscard]] bool holds_up_a_peer();
  /// With the lock held.
  void wake_own_thread();
  void serve();
  void run_as_driver(Lock& lock, const Enough& enough);
  void drive_until(const Enough& enough);
  void admit();

  std::uint32_t generation_;
  std::shared_ptr<Comm> comm_;
  std::unique_ptr<Runner> runner_;  ///< Belongs to the driving thread.
  std::mutex child_mutex_;          ///< A Comm makes one child at a time.
  std::once_flag closing_;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> is_exiting_ = false;
  // The driving thread sets these while the process exits.
  std::atomic<bool> owes_peers_ = false;
  std::atomic<bool> has_collectives_ = false;

  std::mutex mutex_;  ///< Guards what follows, and the end of the Comm's life.
  std::condition_variable driver_is_free_;
  OpenWork open_work_;
  std::vector<Operation> inbox_;
  bool driving_ = false;
  bool unfinished_ = false;  ///< The last driver left operations in the runner.
  bool is_serving_ = false;
  std::thread thread_;
};

}  // namespace riser::pytorch
