#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>
#include <utility>

namespace riser {

/// Zero, which means no limit, is the only time that gives zero.
inline std::uint64_t to_ticks(double seconds, double ticks_per_second) {
  return seconds == 0
             ? 0
             : static_cast<std::uint64_t>(std::clamp(seconds * ticks_per_second, 1.0, 0x1p62));
}

class Deadline {
 public:
  /// Ends `seconds` from now, or never for 0.
  explicit Deadline(double seconds) : seconds_(seconds) {}

  [[nodiscard]] double seconds() const { return seconds_; }

  [[nodiscard]] bool passed() const {
    return seconds_ > 0 && std::chrono::duration<double>(Clock::now() - start_).count() > seconds_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  double seconds_;
  Clock::time_point start_ = Clock::now();
};

/// The time for which this process has run. Ask it at least five times a second, since it takes a
/// longer gap for a stop.
class RunningTime {
 public:
  double seconds() {
    constexpr double kLongestGap = 0.2;
    const Clock::time_point now = Clock::now();
    const std::chrono::duration<double> gap = now - std::exchange(last_, now);
    return seconds_ += std::min(gap.count(), kLongestGap);
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point last_ = Clock::now();
  double seconds_ = 0;
};

/// A limit on running time. Time for which a process was stopped, as by Ctrl-Z or a scheduler, is
/// no sign of a late peer.
class Timeout {
 public:
  /// 0 is no limit.
  explicit Timeout(double seconds) : seconds_(seconds) {}

  [[nodiscard]] double seconds() const { return seconds_; }
  [[nodiscard]] bool passed() { return seconds_ > 0 && time_.seconds() > seconds_; }
  void extend_to(double seconds) { seconds_ = seconds; }

 private:
  double seconds_;
  RunningTime time_;
};

/// Asks again and again, with growing pauses, for at most `seconds`, or without a limit for 0. Says
/// whether the condition came true.
template <class Condition>
bool poll_until(double seconds, Condition is_met,
                std::chrono::microseconds longest_pause = std::chrono::milliseconds(2)) {
  const Deadline deadline(seconds);
  for (std::chrono::microseconds pause(50); !is_met(); pause = std::min(2 * pause, longest_pause)) {
    if (deadline.passed()) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

}  // namespace riser
