#include "base/async_cleanup.hpp"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fork.hpp"
#include "base/threads.hpp"

namespace riser {
namespace {

constexpr std::chrono::milliseconds kTimeout(200);

using Task = std::packaged_task<void()>;

struct Cleanups {
  std::atomic<int> count{0};
  std::mutex mutex;
  std::vector<Task> parked;
};

void await_cleanups() {
  for (int tries = 0; process_wide<Cleanups>().count > 0 && tries < 10; ++tries)
    std::this_thread::sleep_for(kTimeout / 2);
}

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

ExitDelay::ExitDelay() : count_(process_wide<Cleanups>().count) {
  // Registered after the HIP runtime was loaded, so it runs before that is torn down.
  [[maybe_unused]] static const int registered = std::atexit(await_cleanups);
  ++count_;
}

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
  done.wait_for(kTimeout);
}

}  // namespace riser
