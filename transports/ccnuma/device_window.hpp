// Put, signal and wait: software coherence for kernels.
//
// The writer:  put ... put, seal, and then one thread signals.
// The reader:  one thread waits, admit, and then all threads load.
#pragma once

#include <cstdint>

#include "riser/device.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser::ccnuma {

/// What ends a wait early.
struct WaitLimits {
  const std::uint64_t* stop;    ///< In host memory. Any value but zero stops every wait.
  std::uint64_t timeout_ticks;  ///< Zero waits for ever.
};

enum class WaitOutcome : std::uint8_t { arrived, stopped, timed_out };

struct WaitResult {
  WaitOutcome outcome;
  std::uint64_t seen;
};

/// A posted write. Nobody may rely on it until it has been sealed and signalled.
template <class T>
RISER_DEVICE void put(void* address, T value) {
  device::store(address, value);
}

/// For the whole workgroup: every earlier put has left the card, and every earlier load is done.
/// A fence covers only its own wave, so each wave runs one.
RISER_DEVICE void seal() {
  device::release();
  device::barrier();
}

/// Raises a flag that lies in the same memory as the sealed payload. Writes through a card's BAR
/// pass its HDP buffer, in which the flag could overtake the payload unless it is flushed between.
RISER_DEVICE void signal(std::uint64_t* flag, std::uint64_t value, std::uint32_t* hdp_flush) {
  if (device::guard(hdp_flush != nullptr)) {
    device::store_system(hdp_flush, std::uint32_t{1});
    device::release();
  }
  device::store_system(flag, value);
}

RISER_DEVICE WaitResult wait(const std::uint64_t* flag, std::uint64_t target, WaitLimits limits) {
  std::uint64_t seen = device::load_system(flag);
  if (reached(seen, target)) return {WaitOutcome::arrived, seen};

  // Reading the stop word crosses the bus, so a short wait never does.
  constexpr std::uint32_t kPollsPerCheck = 128;
  const std::uint64_t start = device::ticks();
  for (std::uint32_t polls = 1;; ++polls) {
    device::nap();
    seen = device::load_system(flag);
    if (reached(seen, target)) return {WaitOutcome::arrived, seen};
    if (polls % kPollsPerCheck != 0) continue;
    if (device::load_system(limits.stop) != 0) return {WaitOutcome::stopped, seen};
    if (limits.timeout_ticks != 0 && device::ticks() - start > limits.timeout_ticks) {
      return {WaitOutcome::timed_out, seen};
    }
  }
}

/// For the whole workgroup: loads now see the payload behind every flag that a thread waited for.
RISER_DEVICE void admit() {
  device::barrier();
  device::acquire();
}

}  // namespace riser::ccnuma
