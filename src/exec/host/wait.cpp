// How a thread waits for host executors.
#include <sched.h>

#include <chrono>

#include "base/deadline.hpp"
#include "exec/host/host_executor.hpp"

namespace riser {
namespace {

using namespace std::chrono_literals;

/// Some tens of microseconds, which covers a peer that is running.
constexpr int kPolls = 1000;
/// Longer than a hook takes. Otherwise each rank's hook would make the next wait reach the other's.
constexpr int kPollsBeforeHook = 100;
constexpr int kHooksBetweenYields = 100;
/// Covers a peer that needs this core, or one that is being woken.
constexpr auto kYieldTime = 300us;
/// A thread sleeps on only one doorbell. With several executors or a hook, it must wake often.
constexpr auto kLongSleep = 50'000us;
constexpr auto kShortSleep = 500us;

HostExecutor& on_host(Executor* executor) { return static_cast<HostExecutor&>(*executor); }

class Waiter {
 public:
  Waiter(std::span<Executor* const> executors, const WaitHook& hook)
      : executors_(executors), hook_(hook) {}

  bool run() {
    advance_all(polls_at_once());
    while (busy_ != nullptr) wait_for_progress();
    return !broken_;
  }

 private:
  [[nodiscard]] int polls_at_once() const {
    return executors_.size() == 1 && on_host(executors_.front()).may_poll() ? kPollsAtOnce : 1;
  }

  bool advance_all(int polls = 1) {
    bool moved = false;
    busy_ = nullptr;
    for (Executor* each : executors_) {
      HostExecutor& executor = on_host(each);
      moved |= executor.advance(polls);
      if (!executor.idle()) busy_ = &executor;
      broken_ |= executor.broken();
    }
    return moved;
  }

  [[gnu::noinline]] void wait_for_progress() {
    // Ranks that this thread drives together do not wait for its CPU.
    const bool shares_cpu = executors_.size() == 1 && busy_->look_for_peer_on_this_cpu();
    const bool spins = !busy_->crowded() && !shares_cpu;
    const int polls = polls_at_once();
    const int most_polls = busy_->may_sleep() ? kPolls : kPollsBeforeHook;
    for (int left = spins ? most_polls : 0; left > 0; left -= polls) {
      if (advance_all(polls)) return;
    }
    for (RunningTime time;;) {
      // Each system call would delay those who wait for the hook.
      for (int left = spins && !busy_->may_sleep() ? kHooksBetweenYields : 0; left > 0; --left) {
        if (!run_hook() || advance_all()) return;
      }
      if (!run_hook()) return;
      const std::chrono::duration<double> waited(time.seconds());
      for (Executor* each : executors_) on_host(each).check_stall(waited.count());
      if (waited < kYieldTime || !busy_->may_sleep() ? yield() : sleep()) return;
    }
  }

  /// Says whether to go on waiting.
  bool run_hook() {
    if (hook_ && !hook_()) busy_ = nullptr;
    return busy_ != nullptr;
  }

  bool yield() {
    sched_yield();
    return advance_all();
  }

  bool sleep() {
    const ccnuma::Doorbell doorbell = busy_->doorbell();
    doorbell.arm();
    const bool may_sleep_long = executors_.size() == 1 && !hook_;
    const bool moved = advance_all() || timed_sleep(doorbell, kShortSleep) ||
                       (may_sleep_long && timed_sleep(doorbell, kLongSleep));
    doorbell.disarm();
    return moved;
  }

  bool timed_sleep(const ccnuma::Doorbell& doorbell, std::chrono::microseconds limit) {
    for (Executor* each : executors_) on_host(each).prepare_sleep();
    doorbell.sleep(limit);
    return advance_all();
  }

  std::span<Executor* const> executors_;
  const WaitHook& hook_;
  HostExecutor* busy_ = nullptr;
  bool broken_ = false;
};

}  // namespace

bool HostExecutor::wait(std::span<Executor* const> executors, const WaitHook& hook) {
  return Waiter(executors, hook).run();
}

}  // namespace riser
