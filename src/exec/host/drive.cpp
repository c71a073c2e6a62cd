#include "exec/host/drive.hpp"

#include <sched.h>

#include <chrono>

#include "base/timeout.hpp"

namespace riser {
namespace {

using namespace std::chrono_literals;

/// Some tens of microseconds, which covers a peer that is running.
constexpr int kPolls = 1000;
/// Of those, how many a lone executor takes at a time.
constexpr int kPollsAtOnce = 50;
/// Covers a peer that needs this core, or one that is being woken.
constexpr auto kYieldTime = 300us;
/// A sleeper hears only one doorbell. With more to attend to, it has to look often.
constexpr auto kUndisturbedSleep = 50'000us;
constexpr auto kWatchfulSleep = 500us;

class Driver {
 public:
  Driver(std::span<HostExecutor* const> executors, const IdleHook& idle_hook)
      : executors_(executors), idle_hook_(idle_hook) {}

  bool run() {
    advance_all(polls_at_once());
    while (busy_ != nullptr) wait_for_progress();
    return !broken_;
  }

 private:
  [[nodiscard]] int polls_at_once() const {
    return executors_.size() == 1 && executors_.front()->may_poll() ? kPollsAtOnce : 1;
  }

  bool advance_all(int polls = 1) {
    bool moved = false;
    busy_ = nullptr;
    for (HostExecutor* executor : executors_) {
      moved |= executor->advance(polls);
      if (!executor->idle()) busy_ = executor;
      broken_ |= executor->broken();
    }
    return moved;
  }

  [[gnu::noinline]] void wait_for_progress() {
    const int polls = polls_at_once();
    for (int left = busy_->crowded() ? 0 : kPolls; left > 0; left -= polls) {
      if (advance_all(polls)) return;
    }
    for (RunningTime time;;) {
      if (idle_hook_) idle_hook_();
      const std::chrono::duration<double> waited(time.seconds());
      for (HostExecutor* executor : executors_) executor->check_stall(waited.count());
      if (waited < kYieldTime ? yield() : sleep()) return;
    }
  }

  bool yield() {
    sched_yield();
    return advance_all();
  }

  bool sleep() {
    const ccnuma::Doorbell& doorbell = busy_->doorbell();
    doorbell.arm();
    const bool undisturbed = executors_.size() == 1 && !idle_hook_;
    const bool moved = advance_all() || nap(doorbell, kWatchfulSleep) ||
                       (undisturbed && nap(doorbell, kUndisturbedSleep));
    doorbell.disarm();
    return moved;
  }

  bool nap(const ccnuma::Doorbell& doorbell, std::chrono::microseconds limit) {
    for (const HostExecutor* executor : executors_) executor->prepare_sleep();
    doorbell.sleep(limit);
    return advance_all();
  }

  std::span<HostExecutor* const> executors_;
  const IdleHook& idle_hook_;
  const HostExecutor* busy_ = nullptr;
  bool broken_ = false;
};

}  // namespace

bool drive(std::span<HostExecutor* const> executors, const IdleHook& idle_hook) {
  return Driver(executors, idle_hook).run();
}

}  // namespace riser
