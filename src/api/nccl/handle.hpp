#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <stop_token>

#include "api/nccl/config.hpp"
#include "comm/comm.hpp"

namespace riser::nccl {

/// What an ncclComm_t stands for: a Comm, which may still be starting or may have failed to start.
/// Any thread may call it.
class Handle {
 public:
  /// A place in the queue of a handle's asynchronous jobs: its start, splits, shrinks and
  /// finalisation. The handle is in progress while any exists.
  class QueueEntry {
   public:
    explicit QueueEntry(std::shared_ptr<Handle> handle);
    QueueEntry(const QueueEntry&) = delete;
    QueueEntry& operator=(const QueueEntry&) = delete;
    ~QueueEntry();

    /// Says that the job no longer waits for the end of a group.
    void release();
    /// Returns when the jobs before this one have ended.
    void await() const;

   private:
    std::shared_ptr<Handle> handle_;
    bool deferred_ = true;
  };

  explicit Handle(Config config) : config_(std::move(config)) {}

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] Origin origin() const { return {config_.name, aborted_.get_token()}; }

  /// The outcome of the start, which one of these gives once.
  void start_as(std::shared_ptr<Comm> comm);
  void fail_to_start(const Error& error);

  /// Waits for the start, and throws its error.
  [[nodiscard]] const std::shared_ptr<Comm>& comm() {
    if (!started_.load(std::memory_order_acquire)) await_start();
    return comm_;
  }

  [[nodiscard]] bool in_progress();
  /// What ncclCommGetAsyncError reports, once nothing is in progress.
  [[nodiscard]] std::optional<Error> failure();

  /// For a Comm that has started. Fails the second time.
  void finalise();
  /// Waits for every job, and closes the Comm if there is one.
  void close();
  /// Ends the Comm's calls. A non-blocking handle then reports no failure, since its caller polls
  /// it to learn when the child is ready.
  void abort_for_shrink();
  /// Ends the Comm's calls, after which the handle reports no failure. Fails the second time, and
  /// after finalise().
  void revoke();
  /// Waits for nothing.
  void abort();
  /// Waits for the jobs that have begun.
  void await_async_jobs();

  /// The id that this rank has made for the next grow. Each serves once.
  std::optional<JobId> exchange_grow_id(std::optional<JobId> id);

 private:
  void await_start();
  void await_queue(std::unique_lock<std::mutex>& lock, const std::function<bool()>& enough);

  const Config config_;
  std::stop_source aborted_;
  std::atomic<bool> started_{false};
  std::shared_ptr<Comm> comm_;  ///< Written once, before started_.

  std::mutex mutex_;  ///< Guards what follows.
  std::condition_variable changed_;
  std::deque<const QueueEntry*> queue_;
  int deferred_count_ = 0;
  std::optional<Error> error_;  ///< Of the start, or of the Comm before it was finalised.
  std::optional<JobId> grow_id_;
  bool finalising_ = false;
  bool hides_failure_ = false;
};

}  // namespace riser::nccl
