#include "ras/exit_hook.hpp"

#include <cstdlib>
#include <set>

#include "ras/watchdog.hpp"

namespace riser {
namespace {

/// Longer than the RAS network waits for its goodbye to be acknowledged.
constexpr double kExitSeconds = 2.5;

struct ExitList {
  std::mutex mutex;
  std::set<Watchdog*> watchdogs;
};

/// The generation of forks, plus one, in which ExitList exists. Making it could fail.
std::atomic<std::uint32_t> used_in{0};
std::atomic<int> exit_status{0};

bool has_exit_list() { return used_in == fork_generation() + 1; }

/// It runs after the program's exit handlers and static destructors, which may still make calls.
[[gnu::destructor]] void run_exit_hook() {
  if (!has_exit_list()) return;
  auto& list = process_wide<ExitList>();
  const std::scoped_lock lock(list.mutex);
  std::erase_if(list.watchdogs, [](Watchdog* watchdog) { return watchdog->is_stuck(); });
  for (Watchdog* watchdog : list.watchdogs)
    watchdog->depart({Presence::exited, static_cast<std::uint8_t>(exit_status)});
  for (Watchdog* watchdog : list.watchdogs) watchdog->await_goodbye(kExitSeconds);
}

}  // namespace

void depart_at_exit(Watchdog& watchdog) {
  [[maybe_unused]] static const int registered =
      on_exit([](int status, void*) { exit_status = status; }, nullptr);
  auto& list = process_wide<ExitList>();
  const std::scoped_lock lock(list.mutex);
  used_in = fork_generation() + 1;
  list.watchdogs.insert(&watchdog);
}

void forget_at_exit(Watchdog& watchdog) noexcept {
  if (!has_exit_list()) return;
  auto& list = process_wide<ExitList>();
  const std::scoped_lock lock(list.mutex);
  list.watchdogs.erase(&watchdog);
}

}  // namespace riser
