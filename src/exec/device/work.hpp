// What the host hands the general kernel. Usable in kernels.
#pragma once

#include <cstdint>

#include "exec/job.hpp"
#include "status/journal.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser {

/// What cards hand each other is laid out for waves of this width, whatever their own is.
inline constexpr std::uint32_t kNarrowWaveThreads = 32;

/// Threads of one wave cannot wait for each other. So a workgroup has a wave for its control
/// threads, and then these, which carry an LL chunk.
inline constexpr std::uint32_t kMoverThreads = 7 * kNarrowWaveThreads;

constexpr std::uint32_t group_threads(std::uint32_t wave_threads) {
  return wave_threads + kMoverThreads;
}

/// The first threads of a workgroup each handle one operand of a step: sources, then targets.
inline constexpr std::uint32_t kControlThreads = 2 * kMaxOperands;

inline constexpr std::uint32_t kCardSlots = 4;

/// A workgroup runs each channel, and they hide each other's waits.
inline constexpr std::uint32_t kSimpleChannels = 8;
inline constexpr std::uint32_t kLargestSimpleChunk = 512 << 10;
/// Of a queue between nodes, before with_room_for_codes().
inline constexpr ccnuma::Geometry kNetworkCardGeometry{kSimpleChannels, kCardSlots, 64 << 10};

/// Each mover carries 8 bytes, as 16.
inline constexpr std::uint32_t kLLChunkBytes = kMoverThreads * 8;
inline constexpr ccnuma::Geometry kLLGeometry{kMaxChannels, kCardSlots, 2 * kLLChunkBytes};

/// A row of the table of endpoints, in VRAM. Each queue end has one. Each op sequence has one too,
/// whose LL channels are no queue: their positions count the calls, and their owners keep two
/// launches from running one channel at once. The table advances as kernels run, so a replay finds
/// it right.
struct EndpointRow {
  ccnuma::Endpoint simple[kSimpleChannels];
  ccnuma::Endpoint ll[kMaxChannels];
  std::int64_t saved_bytes[kSimpleChannels];  ///< By a codec, of what was written.
};

/// In VRAM.
struct CardState {
  /// Set by a workgroup that failed. What is left in the buffers must then never be sent.
  alignas(ccnuma::kLineBytes) std::uint64_t broken;
  /// A plan that keeps several chunks here has at least two ranks for each, and so smaller ones.
  alignas(ccnuma::kLineBytes) std::byte simple_scratch[kSimpleChannels][kLargestSimpleChunk];
  std::byte ll_scratch[kMaxChannels][kScratchOperands * kLLChunkBytes];
};

/// The op sequences' rows come before those of the queue ends, in reverse.
constexpr ccnuma::Endpoint* call_counters(EndpointRow* ends, OpSequence sequence) {
  return (ends - 1 - sequence.index)->ll;
}

/// A job with everything that belongs to its communicator, so that one list can mix several.
///
/// A list is cut into tracks, which run side by side. Each has workgroups of its own, which run its
/// jobs in order, and deal out their channels in turn.
struct Work {
  Job job;
  BoundStep opening;  ///< The job's first step, which then costs no round trip of its own.
  const BoundStep* steps;
  EndpointRow* ends;
  CardState* state;
  Journal* journal;
  std::uint64_t timeout_ticks;
  std::uint32_t track_end;  ///< The index after the track's last job.
  std::uint16_t first_group;
  std::uint16_t groups;
};

/// The kernel's argument. A short list travels in it, and a long one lies in VRAM.
struct WorkList {
  static constexpr std::uint32_t kInlineCapacity = 4;

  const Work* long_list;
  std::uint64_t count;
  Work short_list[kInlineCapacity];
};

/// A piece of a long list, on its way to VRAM. A graph keeps its kernels' arguments, so a list that
/// travels in them needs no other home for replay.
struct WorkDelivery {
  static constexpr std::uint32_t kThreads = 256;
  static constexpr std::uint32_t kCapacity = 20;
  static constexpr std::uint32_t kWords = kCapacity * sizeof(Work) / sizeof(std::uint64_t);

  std::uint64_t* target;
  std::uint64_t word_count;
  std::uint64_t words[kWords];
};

static_assert(sizeof(WorkDelivery) <= 4096, "a kernel's arguments must fit a page");

}  // namespace riser
