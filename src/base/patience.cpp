#include "base/patience.hpp"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <memory>
#include <thread>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/threads.hpp"

namespace riser {
namespace {

constexpr std::chrono::milliseconds kPatience(200);

struct Stragglers {
  std::atomic<int> count{0};
};

std::atomic<int>& unfinished() { return process_wide<Stragglers>().count; }

void await_stragglers() {
  for (int tries = 0; unfinished() > 0 && tries < 10; ++tries)
    std::this_thread::sleep_for(kPatience / 2);
}

}  // namespace

void clean_up_without_blocking(std::function<void()> clean_up) {
  // Registered after the HIP runtime was loaded, so it runs before that is torn down.
  [[maybe_unused]] static const int registered = std::atexit(await_stragglers);
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(clean_up));
  const auto run = [task] {
    (*task)();
    --unfinished();
  };
  const std::future<void> done = task->get_future();
  ++unfinished();
  try {
    start_thread("riser-clean-up", run).detach();
  } catch (const Error&) {
    run();
  }
  done.wait_for(kPatience);
}

}  // namespace riser
