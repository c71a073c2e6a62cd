// The virtual cards' counters. Link with their libamdhip64 to use them.
#pragma once

#include <cstdint>

#include "riser/types.hpp"

extern "C" {

/// Bytes that one card's kernels asked of one memory. Flags are the system-scope accesses.
struct RiserVgpuTraffic {
  std::uint64_t payload_written, payload_read, flags_written, flags_read;
};

/// What this process's kernels on `card` have done to the VRAM of `home`, or for -1, to host
/// memory. Both are HIP device numbers. It is complete for kernels that have ended.
RISER_EXPORT RiserVgpuTraffic riser_vgpu_traffic(int card, int home) noexcept;

/// The same, with each access by a thread counted as 1, however wide it is.
RISER_EXPORT RiserVgpuTraffic riser_vgpu_accesses(int card, int home) noexcept;

/// What this process's copies between the VRAM of `card` and pinned host memory have done to the
/// latter. A write of just 8 bytes counts as a flag, and all else as payload.
RISER_EXPORT RiserVgpuTraffic riser_vgpu_copied(int card) noexcept;

/// System-scope fences, counted once for each wave that runs one. On RDNA4 a release writes L2
/// back, and an acquire invalidates it.
struct RiserVgpuFences {
  std::uint64_t releases, acquires;
};

/// Those of this process's kernels on `card`. It is complete for kernels that have ended.
RISER_EXPORT RiserVgpuFences riser_vgpu_fences(int card) noexcept;

/// Whether the rig has modelled speeds. Timed events then tell modelled time, and not the CPU's.
RISER_EXPORT bool riser_vgpu_keeps_time() noexcept;
}
