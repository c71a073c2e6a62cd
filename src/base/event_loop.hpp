#pragma once

#include <poll.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fork.hpp"

namespace riser {

/// One thread that runs many tasks, none of which may block.
class EventLoop {
  struct Entry;

 public:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  /// It gets the descriptors that it last asked for, with their events, and leaves those to sleep
  /// on next. It returns when to run it at the latest. If it throws, that is in a moment.
  using Step = std::function<Clock::time_point(std::vector<pollfd>& watched)>;

  /// While it lives, the loop runs a step when that is due, woken, or has a descriptor ready. No
  /// step may make or destroy a task, and nor may a thread that holds a lock which a step takes.
  class Task {
   public:
    Task(EventLoop& loop, Step step);
    Task(const Task&) = delete;
    Task& operator=(const Task&) = delete;
    ~Task();

    /// Any thread may call it. It takes no lock.
    void wake() const;
    /// The same, as a function that may outlive the task, but not the loop.
    [[nodiscard]] std::function<void()> waker() const;

   private:
    EventLoop& loop_;
    std::shared_ptr<Entry> entry_;
  };

  /// Returns once the thread has run `prepare`.
  explicit EventLoop(const char* name, const std::function<void()>& prepare = [] {});
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  /// The next multiple of a period, so that tasks which share it also share a wake-up.
  [[nodiscard]] Clock::time_point next_multiple(double seconds) const;
  [[nodiscard]] std::size_t task_count() const { return task_count_; }
  /// Throws if a step keeps running out of memory, since whoever waits for it would do so for ever.
  void require_memory() const {
    if (lacks_memory_) throw std::bad_alloc();
  }

  /// Returns once the thread is out of the sleep that it is in. Until then, that keeps even a
  /// closed socket alive, and so its address taken.
  void interrupt() const;

 private:
  void wake(Entry& entry);
  void run();
  /// Returns when the next is due.
  Clock::time_point run_steps(const std::vector<pollfd>& polled, std::vector<pollfd>& watched);
  void sleep(std::vector<pollfd>& watched, Clock::time_point until);

  PrivateDescriptor wake_fd_;
  Clock::time_point origin_ = Clock::now();
  std::atomic<bool> ending_{false};
  std::atomic<bool> lacks_memory_{false};
  std::atomic<std::uint64_t> sleeps_{0};  ///< Counts their starts and ends.
  std::atomic<std::size_t> task_count_{0};
  bool has_woken_a_task_ = false;  ///< Only the thread uses it.

  std::mutex mutex_;  ///< Guards the entries, and is held while steps run.
  std::vector<std::shared_ptr<Entry>> entries_;

  std::thread thread_;
};

}  // namespace riser
