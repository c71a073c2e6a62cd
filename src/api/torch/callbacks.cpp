#include "api/torch/callbacks.hpp"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/deadline.hpp"
#include "base/fork.hpp"
#include "base/threads.hpp"
#include "base/timeouts.hpp"
#include "riser/error.hpp"

namespace riser::pytorch {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Task = std::function<void()>;

/// Several times as long as a thread waits for Python's lock.
constexpr auto kTimeout = 50ms;
/// One to run a task, and one to stand by in case that blocks.
constexpr int kKeptThreads = 2;

thread_local bool in_callback = false;

class Pool {
 public:
  void post(Task task, bool urgent) {
    std::unique_lock lock(mutex_);
    if (threads_ == 0) grow();
    if (threads_ == 0) {
      lock.unlock();
      return task();
    }
    (urgent ? urgent_ : ordered_).push_back(std::move(task));
    lock.unlock();
    changed_.notify_one();
  }

  bool idle() {
    const std::scoped_lock lock(mutex_);
    return running_ == 0 && urgent_.empty() && ordered_.empty();
  }

 private:
  bool grow() {
    try {
      start_thread("riser-callback", [this] { serve(); }).detach();
    } catch (const Error&) {
      return false;
    }
    ++threads_;
    return true;
  }

  void serve() {
    in_callback = true;
    for (std::unique_lock lock(mutex_);;) {
      if (!urgent_.empty()) {
        run_first(urgent_, lock);
      } else if (ordered_.empty()) {
        if (threads_ - running_ > kKeptThreads) return void(--threads_);
        changed_.wait(lock);
      } else if (const auto until = held_until_; Clock::now() < until) {
        changed_.wait_until(lock, until);
      } else {
        const auto mine = held_until_ = Clock::now() + kTimeout;
        run_first(ordered_, lock);
        if (held_until_ == mine) held_until_ = {};
      }
    }
  }

  void run_first(std::deque<Task>& tasks, std::unique_lock<std::mutex>& lock) {
    Task task = std::move(tasks.front());
    tasks.pop_front();
    if (++running_ == threads_) grow();
    if (!urgent_.empty() || !ordered_.empty()) changed_.notify_one();
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    --running_;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> ordered_;
  std::deque<Task> urgent_;
  Clock::time_point held_until_;  ///< The next ordered task waits so long for the last to end.
  int threads_ = 0;
  int running_ = 0;
};

}  // namespace

void call_back(Task task, bool urgent) { process_wide<Pool>().post(std::move(task), urgent); }

bool is_in_callback() { return in_callback; }

void drain_callbacks() {
  const Deadline deadline(timeouts::kExitCallbacks);
  while (!process_wide<Pool>().idle() && !deadline.passed()) std::this_thread::sleep_for(1ms);
}

}  // namespace riser::pytorch
