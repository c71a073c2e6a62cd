#pragma once

#include <chrono>

namespace riser {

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
