// Chooses whether a rank that has sent a tiny message pauses before it polls for the answer.
//
// Its peer writes at about the same time. A poll just before that takes the flag's line from the
// writer, and costs a second trip. The pause pays only where trips are slow, as between dies, so
// an exchange is timed now and then.
#pragma once

#include <chrono>
#include <cstdint>

namespace riser {

template <class Clock = std::chrono::steady_clock>
class PollDelay {
 public:
  static constexpr std::uint32_t kPeriod = 128;

  /// After the sending. Says whether to pause, which a timed exchange never does.
  bool begin_exchange() {
    if (++exchanges_ % kPeriod != 0) return pauses_;
    start_ = Clock::now();
    is_timed_ = true;
    return false;
  }

  /// When the rank has its answer, or stops polling. It may be called without an exchange.
  void end_exchange() {
    if (!is_timed_) return;
    is_timed_ = false;
    pauses_ = Clock::now() - start_ > kSlow;
  }

 private:
  static constexpr std::chrono::nanoseconds kSlow{120};

  typename Clock::time_point start_;
  std::uint32_t exchanges_ = 0;
  bool is_timed_ = false;
  bool pauses_ = false;
};

}  // namespace riser
