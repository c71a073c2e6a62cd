// Time for which a process was stopped, as by Ctrl-Z or a scheduler, is no sign of a late peer.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace riser {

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

/// A limit on running time.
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

}  // namespace riser
