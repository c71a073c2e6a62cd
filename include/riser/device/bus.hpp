// Waiting and flushing across PCIe, for Riser's own device code. Not part of the API.
#pragma once

#include <cstdint>

#include "riser/device.hpp"

namespace riser::device::detail {

/// What ends a wait early.
struct WaitLimits {
  const std::uint64_t* stop;    ///< In host memory. Any value but zero stops every wait.
  std::uint64_t timeout_ticks;  ///< Zero waits for ever.
};

enum class WaitOutcome : std::uint8_t { arrived, stopped, timed_out };

/// Whether a growing counter has reached `target`. It stays right when the counter wraps.
constexpr bool reached(std::uint64_t counter, std::uint64_t target) {
  return static_cast<std::int64_t>(counter - target) >= 0;
}

template <class Condition>
RISER_DEVICE WaitOutcome poll_until(WaitLimits limits, Condition holds) {
  if (holds()) return WaitOutcome::arrived;
  // Reading the stop word crosses the bus, so a short wait never does.
  constexpr std::uint32_t kPollsPerCheck = 128;
  const std::uint64_t start = ticks();
  for (std::uint32_t polls = 1;; ++polls) {
    nap();
    if (holds()) return WaitOutcome::arrived;
    if (polls % kPollsPerCheck != 0) continue;
    if (load_system(limits.stop) != 0) return WaitOutcome::stopped;
    if (limits.timeout_ticks != 0 && ticks() - start > limits.timeout_ticks)
      return WaitOutcome::timed_out;
  }
}

/// Writes through a card's BAR wait in its HDP buffer, in no order. This drains the released ones,
/// ahead of whatever this thread sends next. The register is null for host memory.
RISER_DEVICE void flush_hdp(std::uint32_t* hdp_flush) {
  if (!guard(hdp_flush != nullptr)) return;
  store_system(hdp_flush, std::uint32_t{1});
  release();
}

/// Returns once every released write to one memory has landed. A posted write is never
/// acknowledged, but a read of any word there cannot pass it.
RISER_DEVICE void read_back(const std::uint64_t* word, std::uint32_t* hdp_flush) {
  flush_hdp(hdp_flush);
  if (guard(true)) load_system(word);
  acquire();  // Waits for the load.
}

}  // namespace riser::device::detail
