// What the host hands the copy schedule's kernels, and when each chunk moves. Usable in kernels.
#pragma once

#include <cstdint>

#include "exec/job.hpp"
#include "status/journal.hpp"

namespace riser {

/// A step's chunks come down from host memory in one pipeline step, are reduced in the next, and go
/// up in the third. The next hop's come down in the pipeline step after that.
enum class Stage : std::uint8_t { down, reduce, up };
inline constexpr std::uint32_t kPipelineStepsPerHop = 3;

/// A chunk is written in one pipeline step and read in the next, so each queue needs two places.
inline constexpr std::uint32_t kSlotsPerQueue = 2;

/// One stage of one step, in one pipeline step.
struct StagedChunk {
  Chunk chunk;
  std::uint32_t slot;  ///< Which of each queue's places it takes.
};

/// The first steps have nothing to bring down, so pipeline step 0 is their second stage.
constexpr StagedChunk staged_of(const Schedule& schedule, const BoundStep& step, Stage stage,
                                std::uint64_t number) {
  const std::uint32_t delay = kPipelineStepsPerHop * step.lag + static_cast<std::uint32_t>(stage);
  return {schedule.chunk(0, number + 1, step.part, delay),
          static_cast<std::uint32_t>((number + 1 - delay) % kSlotsPerQueue)};
}

/// Whether the copy engine can take the step's chunk straight from the input.
constexpr bool only_uploads(const BoundStep& step, const Reduction& reduction) {
  return step.input_source == 0 && step.only_copies(reduction) && !step.writes_output;
}

/// One copies down, and one up.
inline constexpr std::uint32_t kCopyStreams = 2;

/// The start of a rank's staging in host memory. Only its own card writes it.
struct alignas(ccnuma::kLineBytes) ProgressFlags {
  /// The last call that it offered to run by copies. Written before the journal says `started`.
  std::uint64_t call;
  /// It has done all that comes before this pipeline step of that call. See progress_mark().
  std::uint64_t mark;
  /// By copy stream: the count of barriers at its last copies, which it writes after them.
  alignas(ccnuma::kLineBytes) std::uint64_t copied[kCopyStreams];
};

constexpr std::uint64_t progress_mark(std::uint64_t call, std::uint32_t number) {
  return call << 32 | number;
}

/// Another rank, as this one's card sees it.
struct PeerFlags {
  const ProgressFlags* progress;
  const SequenceLog* log;  ///< Of its collectives.
  std::uint64_t end;       ///< A queue end that it writes, by which a fault names it.
};

/// The first barrier of a call is also a vote, and the last settles its outcome.
enum class Phase : std::uint8_t { first, between, last };

struct PipelineStep {
  Job job;  ///< With the copy schedule's steps and chunks.
  const BoundStep* steps;
  std::byte* slots;  ///< In VRAM, by queue end and place.
  /// In VRAM: the call's number while it goes by copies, and else zero.
  std::uint64_t* call;
  std::uint64_t* barriers;     ///< In VRAM: how many there have been.
  std::uint64_t* has_stalled;  ///< In VRAM: set once a broken card has given up on its copies.
  ProgressFlags* progress;
  const PeerFlags* peers;
  Journal* journal;
  std::uint64_t* broken;      ///< The general kernel's,
  ccnuma::Endpoint* counter;  ///< its first channel's count of collectives,
  Job* closing_job;           ///< and the job with which that ends the call.
  std::uint64_t timeout_ticks;
  std::uint32_t slot_bytes;
  std::uint32_t number;
  std::uint16_t peer_count;
  std::uint16_t groups;  ///< For each step of a reduction.
  Phase phase;
  std::uint8_t busy_copy_streams;  ///< A bit for each that had copies in the last pipeline step.

  [[nodiscard]] constexpr std::byte* slot(std::uint32_t end, const StagedChunk& staged) const {
    return slots + std::uint64_t{slot_bytes} * (end * kSlotsPerQueue + staged.slot);
  }
};

}  // namespace riser
