// Put, signal and wait: software coherence for kernels.
//
// The writer:  put ... put, seal, and then one thread signals.
// The reader:  one thread waits, admit, and then all threads load.
//
// In LLVM's memory model, a workgroup's barrier and a system-scope fence chain: what precedes the
// barrier in any wave precedes the fence in one. So only the threads that signal or wait pay for a
// fence, which on RDNA4 acts on all of L2.
#pragma once

#include <cstdint>

#include "riser/device.hpp"
#include "riser/device/bus.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser::ccnuma {

using device::detail::poll_until;
using device::detail::WaitLimits;
using device::detail::WaitOutcome;

struct WaitResult {
  WaitOutcome outcome;
  std::uint64_t seen;
};

/// A posted write. Nobody may rely on it until it has been sealed and signalled.
template <class T>
RISER_DEVICE void put(void* address, T value) {
  device::store(address, value);
}

/// For the whole workgroup: every earlier load is done. For a thread that then `signals` a payload,
/// every earlier put has left the card too.
RISER_DEVICE void seal(bool signals) {
  device::barrier();
  if (signals) device::release();
}

/// Raises a flag that lies in the same memory as the sealed payload.
RISER_DEVICE void signal(std::uint64_t* flag, std::uint64_t value, std::uint32_t* hdp_flush) {
  device::detail::flush_hdp(hdp_flush);
  device::store_system(flag, value);
}

RISER_DEVICE WaitResult wait(const std::uint64_t* flag, std::uint64_t target, WaitLimits limits) {
  std::uint64_t seen = 0;
  const WaitOutcome outcome = poll_until(limits, [&] {
    seen = device::load_system(flag);
    return reached(seen, target);
  });
  return {outcome, seen};
}

/// For the whole workgroup: loads now see the payload behind the flag of each thread that `waited`.
RISER_DEVICE void admit(bool waited) {
  if (waited) device::acquire();
  device::barrier();
}

}  // namespace riser::ccnuma
