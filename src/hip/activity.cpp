#include "hip/activity.hpp"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "base/fork.hpp"

namespace riser::hip {
namespace {

constexpr std::chrono::microseconds kPause(200);

struct Sources {
  std::mutex mutex;
  std::set<const Activity*> all;
};

thread_local bool defers = false;

}  // namespace

Activity::Activity(std::function<bool()> is_busy) : is_busy_(std::move(is_busy)) {
  auto& sources = process_wide<Sources>();
  const std::scoped_lock lock(sources.mutex);
  sources.all.insert(this);
}

Activity::~Activity() {
  auto& sources = process_wide<Sources>();
  const std::scoped_lock lock(sources.mutex);
  sources.all.erase(this);
}

/// On any card, since host memory belongs to them all, and some frees wait for them all.
bool Activity::is_any_busy() {
  auto& sources = process_wide<Sources>();
  const std::scoped_lock lock(sources.mutex);
  return std::ranges::any_of(sources.all,
                             [](const Activity* source) { return source->is_busy_(); });
}

Activity::DeferredFreeScope::DeferredFreeScope() : outer_(std::exchange(defers, true)) {}
Activity::DeferredFreeScope::~DeferredFreeScope() { defers = outer_; }

void Activity::before_free() noexcept {
  while (defers && is_any_busy()) std::this_thread::sleep_for(kPause);
}

}  // namespace riser::hip
