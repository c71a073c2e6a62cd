// What the host hands the collective kernel, and what it gets back. Usable in kernels.
#pragma once

#include <cstdint>

#include "exec/job.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser {

/// One workgroup runs each lane. Eight are resident at once on the smallest card, and hide each
/// other's waits.
inline constexpr ccnuma::Geometry kCardGeometry{.lanes = 8, .slots = 4, .slot_bytes = 64 << 10};
inline constexpr ChunkLimits kCardChunks{kCardGeometry.lanes, kCardGeometry.slot_bytes, 16 << 10};
inline constexpr std::uint32_t kGroupThreads = 256;

/// The first threads of a workgroup each attend to one operand of a step: sources, then targets.
inline constexpr std::uint32_t kAttendants = 2 * kMaxOperands;

/// In VRAM. Every attendant keeps its own copy, so that none has to wait for another to read it.
/// The count advances as kernels run, and so stays right when a launch is replayed.
struct alignas(8) AttendantState {
  std::uint32_t calls;
  std::uint32_t broken;
};

enum class FaultKind : std::uint8_t { none, timeout, mismatch };

struct Fault {
  std::uint64_t kind;  ///< Written last.
  std::uint64_t end;
  std::uint64_t reader;
  ccnuma::Tag mine;
  ccnuma::Tag theirs;
};

struct alignas(ccnuma::kLineBytes) LaneProgress {
  ccnuma::Tag started;
  std::uint64_t finished_calls;
};

/// In host memory, where the host can read it while kernels run.
struct Control {
  /// Set to 1 by the host to abort, and by a kernel that has recorded a fault. Never cleared.
  alignas(ccnuma::kLineBytes) std::uint64_t stop;
  LaneProgress progress[kCardGeometry.lanes];
  Fault faults[kCardGeometry.lanes][kAttendants];
};

/// A job with everything that belongs to its communicator, so that one list can mix several.
struct Work {
  Job job;
  const BoundStep* steps;
  ccnuma::Endpoint* endpoints;  ///< By lane, then queue end.
  AttendantState* attendants;   ///< By lane, then thread.
  Control* control;
  std::uint64_t timeout_ticks;
  std::uint64_t ends_per_lane;
};

/// The kernel's argument. A short list travels in it, and a long one lies in VRAM.
struct WorkList {
  static constexpr std::uint32_t kInlineCapacity = 4;

  const Work* long_list;
  std::uint64_t count;
  Work short_list[kInlineCapacity];
};

}  // namespace riser
