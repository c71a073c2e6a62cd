#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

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

}  // namespace riser
