#include "ras/exit_hook.hpp"

#include <cstdlib>
#include <set>

#include "ras/watchdog.hpp"

namespace riser {
namespace {

/// Longer than a RAS network takes over its farewell.
constexpr double kExitSeconds = 2.5;

struct Speakers {
  std::mutex mutex;
  std::set<Watchdog*> watchdogs;
};

/// The generation of forks, plus one, in which Speakers exists. Making it could fail.
std::atomic<std::uint32_t> used_in{0};
std::atomic<int> exit_status{0};

bool has_speakers() { return used_in == fork_generation() + 1; }

/// It runs after the program's exit handlers and static destructors, which may still make calls.
[[gnu::destructor]] void run_exit_hook() {
  if (!has_speakers()) return;
  auto& speakers = process_wide<Speakers>();
  const std::scoped_lock lock(speakers.mutex);
  std::erase_if(speakers.watchdogs, [](Watchdog* watchdog) { return watchdog->is_stuck(); });
  for (Watchdog* watchdog : speakers.watchdogs)
    watchdog->depart({Presence::exited, static_cast<std::uint8_t>(exit_status)});
  for (Watchdog* watchdog : speakers.watchdogs) watchdog->await_farewell(kExitSeconds);
}

}  // namespace

void depart_at_exit(Watchdog& watchdog) {
  [[maybe_unused]] static const int registered =
      on_exit([](int status, void*) { exit_status = status; }, nullptr);
  auto& speakers = process_wide<Speakers>();
  const std::scoped_lock lock(speakers.mutex);
  used_in = fork_generation() + 1;
  speakers.watchdogs.insert(&watchdog);
}

void forget_at_exit(Watchdog& watchdog) noexcept {
  if (!has_speakers()) return;
  auto& speakers = process_wide<Speakers>();
  const std::scoped_lock lock(speakers.mutex);
  speakers.watchdogs.erase(&watchdog);
}

}  // namespace riser
