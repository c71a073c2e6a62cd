#include "api/mpi/open_work.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "base/deadline.hpp"
#include "base/fork.hpp"
#include "base/threads.hpp"

namespace riser::mpi {
namespace {

/// A peer that reads frees a slot within this time.
constexpr double kSpinSeconds = 20e-6;
constexpr std::chrono::milliseconds kPause(1);

struct Registry {
  /// Whoever sets it may use `open`.
  std::atomic_flag is_advancing;
  std::vector<std::shared_ptr<OpenWork>> open;

  std::mutex mutex;  ///< Guards what follows.
  std::vector<std::shared_ptr<OpenWork>> added;
  bool is_called_by_mpi = false;
  std::condition_variable changed;
  std::thread thread;
  bool is_stopping = false;
};

/// Listed work, and BackgroundScopes.
std::atomic<int> open_count{0};
std::atomic<int> background_count{0};
void (*ask_mpi)() = nullptr;
thread_local int no_advance_depth = 0;

/// Says whether anything moved.
bool advance_all(bool may_call_mpi) {
  if (open_count == 0 || no_advance_depth != 0) return false;
  auto& registry = process_wide<Registry>();
  if (registry.is_advancing.test_and_set(std::memory_order_acquire)) return false;
  const auto release = [](Registry* held) { held->is_advancing.clear(std::memory_order_release); };
  const std::unique_ptr<Registry, decltype(release)> held(&registry, release);

  if (std::cmp_less(registry.open.size(), open_count.load())) {
    const std::scoped_lock lock(registry.mutex);
    std::ranges::move(registry.added, std::back_inserter(registry.open));
    registry.added.clear();
  }
  bool moved = false;
  for (auto work = registry.open.begin(); work != registry.open.end();) {
    const OpenWork::Progress progress = (*work)->advance(may_call_mpi);
    moved |= progress.moved;
    open_count -= progress.is_open ? 0 : 1;
    work = progress.is_open ? work + 1 : registry.open.erase(work);
  }
  return moved;
}

void serve_in_background(Registry& registry) {
  for (;;) {
    {
      std::unique_lock lock(registry.mutex);
      registry.changed.wait(lock, [&] { return background_count != 0 || registry.is_stopping; });
      if (registry.is_stopping) return;
    }
    // A program that is still calling MPI does this by itself.
    std::this_thread::sleep_for(kPause);
    for (Deadline idle(kSpinSeconds); background_count != 0 && !idle.passed();) {
      if (advance_all(false)) idle = Deadline(kSpinSeconds);
    }
  }
}

}  // namespace

void leave_open(std::shared_ptr<OpenWork> work) {
  auto& registry = process_wide<Registry>();
  {
    const std::scoped_lock lock(registry.mutex);
    registry.added.push_back(std::move(work));
    ++open_count;
    if (ask_mpi == nullptr || std::exchange(registry.is_called_by_mpi, true)) return;
  }
  ask_mpi();
}

void set_mpi_hook(void (*ask)()) { ask_mpi = ask; }

bool advance_for_mpi() {
  advance_all(true);
  if (open_count != 0) return true;
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  return registry.is_called_by_mpi = open_count != 0;
}

void advance_open_work() { advance_all(true); }

NoAdvanceScope::NoAdvanceScope() { ++no_advance_depth; }
NoAdvanceScope::~NoAdvanceScope() { --no_advance_depth; }

BackgroundScope::BackgroundScope() {
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  if (!registry.thread.joinable())
    registry.thread = start_thread("riser-mpi", [&registry] { serve_in_background(registry); });
  if (background_count++ == 0) registry.changed.notify_one();
}

BackgroundScope::~BackgroundScope() { --background_count; }

bool BackgroundScope::exists() { return background_count != 0; }

void drop_open_work() {
  auto& registry = process_wide<Registry>();
  std::vector<std::shared_ptr<OpenWork>> dropped;
  {
    const std::scoped_lock lock(registry.mutex);
    registry.is_stopping = true;
    dropped.swap(registry.added);
  }
  registry.changed.notify_one();
  if (registry.thread.joinable()) registry.thread.join();
  open_count = 0;
  registry.open.clear();
}

}  // namespace riser::mpi
