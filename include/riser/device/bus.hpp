// Waiting and flushing across PCIe, for Riser's own device code. Not part of the API.
#pragma once

#include <cstdint>

#include "riser/device.hpp"

namespace riser::device::detail {

/// Of a rank's clock, which the host advances. A card's own runs on while the job is stopped.
inline constexpr double kRankTicksPerSecond = 1e8;

/// What ends a wait early.
struct WaitLimits {
  const std::uint64_t* stop;    ///< In host memory. Any value but zero stops every wait.
  const std::uint64_t* clock;   ///< The rank's, in host memory, or null for the card's own.
  std::uint64_t timeout_ticks;  ///< Zero waits for ever.

  [[nodiscard]] RISER_DEVICE std::uint64_t now() const {
    return clock != nullptr ? load_system(clock) : ticks();
  }
};

enum class WaitOutcome : std::uint8_t { arrived, stopped, timed_out };

/// Whether a growing counter has reached `target`. It stays right when the counter wraps.
constexpr bool reached(std::uint64_t counter, std::uint64_t target) {
  return static_cast<std::int64_t>(counter - target) >= 0;
}

/// The time between a wait's polls.
class WaitTimer {
 public:
  RISER_DEVICE explicit WaitTimer(WaitLimits limits) : limits_(limits) {}

  /// `arrived` if the wait may go on.
  RISER_DEVICE WaitOutcome pause() {
    nap();
    ++polls_;
    if (!has_checked()) return WaitOutcome::arrived;
    const bool stopped = load_system(limits_.stop) != 0;
    now_ = limits_.now();
    if (start_ == 0) start_ = now_;
    // A timeout of zero wraps round to for ever.
    const bool timed_out = waited_ticks() > limits_.timeout_ticks - 1;
    return stopped     ? WaitOutcome::stopped
           : timed_out ? WaitOutcome::timed_out
                       : WaitOutcome::arrived;
  }

  [[nodiscard]] RISER_DEVICE std::uint32_t polls() const { return polls_; }
  /// Whether the last pause has read the limits. That crosses the bus, so a short wait never does.
  [[nodiscard]] RISER_DEVICE bool has_checked() const { return polls_ % kPollsPerCheck == 0; }
  [[nodiscard]] RISER_DEVICE std::uint64_t waited_ticks() const { return now_ - start_; }

 private:
  static constexpr std::uint32_t kPollsPerCheck = 128;

  WaitLimits limits_;
  std::uint32_t polls_ = 0;
  std::uint64_t start_ = 0;
  std::uint64_t now_ = 0;
};

template <class Condition>
RISER_DEVICE WaitOutcome poll_until(WaitLimits limits, Condition holds) {
  WaitOutcome outcome = WaitOutcome::arrived;
  for (WaitTimer timer(limits); outcome == WaitOutcome::arrived && !holds();)
    outcome = timer.pause();
  return outcome;
}

struct Verdict {
  std::uint64_t value;
};

/// For the whole workgroup: runs `work` once all threads have come this far, and gives its result
/// to all.
template <class Work>
RISER_DEVICE auto by_one_thread(Work work) -> decltype(work()) {
  auto& verdict = shared<Verdict>();
  barrier();
  if (thread_index() == 0) verdict.value = work();
  barrier();
  return static_cast<decltype(work())>(verdict.value);
}

/// Writes through a card's BAR may wait in its HDP buffer, in no order. This lands the released
/// ones, ahead of whatever this thread sends next. The register is null where no flush is needed.
RISER_DEVICE void flush_hdp(std::uint32_t* hdp_flush) {
  if (!guard(hdp_flush != nullptr)) return;
  store_system(hdp_flush, std::uint32_t{1});
  drain();
}

/// Returns once every released write to one memory has landed. A posted write is never
/// acknowledged, but a read of any word there cannot pass it.
RISER_DEVICE void read_back(const std::uint64_t* word, std::uint32_t* hdp_flush) {
  flush_hdp(hdp_flush);
  if (guard(true)) load_system(word);
  acquire();  // Waits for the load.
}

}  // namespace riser::device::detail
