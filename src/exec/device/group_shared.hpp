// What the threads of a workgroup share in LDS.
#pragma once

#include <cstdint>

#include "exec/device/journal_writer.hpp"
#include "exec/device/work.hpp"
#include "transports/ccnuma/device_queue.hpp"

namespace riser::kernel {

/// The flag of each queue operand's slot.
struct SlotFlags {
  std::uint32_t sources[kMaxOperands];
  std::uint32_t targets[kMaxOperands];
};

/// A thread that cannot go on posts its fault, and votes with that one's index plus one. Every
/// thread reads the vote after the next barrier. Each part is written and read between different
/// pairs of barriers.
struct GroupShared {
  /// Read anew after each barrier, so that no job takes registers from the transfers.
  WorkList list;
  Operands operands;
  SlotFlags flags;
  ccnuma::Turn turns[kControlThreads];  ///< Kept here during a transfer, for the same reason.
  std::uint64_t number;                 ///< Of the call, or zero if it may not run.
  std::uint32_t bytes[kMaxOperands];    ///< Of each step of a batch.
  std::uint32_t records[kMaxOperands];  ///< That the lossless codec has written, in each such step.
  ThreadFault thread_faults[kControlThreads + 1];  ///< All other threads share the last.
  std::uint32_t tags_are_late;  ///< Of an LL step. It is only a hint, and needs no barrier.
  std::uint32_t early_vote;
  std::uint32_t late_vote;

  /// By one thread, between two barriers.
  RISER_DEVICE void clear_votes() { early_vote = late_vote = tags_are_late = 0; }
};

RISER_DEVICE GroupShared& group_shared() { return device::shared<GroupShared>(); }

}  // namespace riser::kernel
