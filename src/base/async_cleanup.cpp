#include "base/async_cleanup.hpp"

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fork.hpp"
#include "base/shutdown.hpp"
#include "base/threads.hpp"
#include "base/timeouts.hpp"

namespace riser {
namespace {

using Task = std::packaged_task<void()>;

struct Cleanups {
  std::atomic<int> count{0};
  std::mutex mutex;
  std::vector<Task> parked;
  AtExit at_exit{ExitStage::clean_up, [this](Timeout& timeout) {
                   poll_until(0, [&] { return count == 0 || timeout.passed(); });
                 }};
};

/// Each thread starts with the newest task, and also takes those that found no thread of their own.
void run_parked_tasks() {
  for (auto& cleanups = process_wide<Cleanups>();;) {
    std::unique_lock lock(cleanups.mutex);
    if (cleanups.parked.empty()) return;
    Task task = std::move(cleanups.parked.back());
    cleanups.parked.pop_back();
    lock.unlock();
    task();
  }
}

}  // namespace

ExitDelay::ExitDelay() : count_(process_wide<Cleanups>().count) { ++count_; }

ExitDelay::~ExitDelay() { --count_; }

void clean_up_without_blocking(std::function<void()> clean_up) {
  auto& cleanups = process_wide<Cleanups>();
  std::future<void> done;
  {
    const std::scoped_lock lock(cleanups.mutex);
    done = cleanups.parked.emplace_back(std::move(clean_up)).get_future();
  }
  try {
    start_thread("riser-clean-up", [delay = std::make_shared<ExitDelay>()] {
      run_parked_tasks();
    }).detach();
  } catch (const std::exception&) {
    return;  // Doing it here might block.
  }
  done.wait_for(std::chrono::duration<double>(timeouts::kCleanUp));
}

}  // namespace riser
