// What the host hands the copy schedule's kernels, and the timetable that all follow. Usable in
// kernels.
#pragma once

#include <cstdint>

#include "exec/job.hpp"
#include "exec/journal.hpp"

namespace riser {

/// A step's chunks come down from host memory in one beat, are reduced in the next, and go up in
/// the third. The next hop's come down in the beat after that.
enum class Stage : std::uint8_t { down, reduce, up };
inline constexpr std::uint32_t kBeatsPerHop = 3;

/// A chunk is written in one beat and read in the next, so each queue needs two places.
inline constexpr std::uint32_t kBoxesPerQueue = 2;

/// One stage of one step, in one beat.
struct Parcel {
  Chunk chunk;
  std::uint32_t box;  ///< Which of each queue's places it takes.
};

/// The first steps have nothing to bring down, so beat 0 is their second stage.
constexpr Parcel parcel_of(const Schedule& schedule, const BoundStep& step, Stage stage,
                           std::uint64_t beat) {
  const std::uint32_t delay = kBeatsPerHop * step.lag + static_cast<std::uint32_t>(stage);
  return {schedule.chunk(0, beat + 1, step.part, delay),
          static_cast<std::uint32_t>((beat + 1 - delay) % kBoxesPerQueue)};
}

/// Whether the copy engine can take the step's chunk straight from the input.
constexpr bool only_uploads(const BoundStep& step, const Reduction& reduction) {
  return step.input_source == 0 && step.only_copies(reduction) && !step.writes_output;
}

/// One copies down, and one up.
inline constexpr std::uint32_t kEngines = 2;

/// The start of a rank's staging in host memory. Only its own card writes it.
struct alignas(ccnuma::kLineBytes) Pledge {
  /// The last call that it offered to run by copies. Written before the journal says `started`.
  std::uint64_t call;
  /// It has done all that comes before this beat of that call. See beat_mark().
  std::uint64_t mark;
  /// By engine, the count of meetings as it was at that engine's last copies. The engine writes it
  /// after them.
  alignas(ccnuma::kLineBytes) std::uint64_t copied[kEngines];
};

constexpr std::uint64_t beat_mark(std::uint64_t call, std::uint32_t beat) {
  return call << 32 | beat;
}

/// Another rank, as this one's card sees it.
struct Partner {
  const Pledge* pledge;
  const ChannelLog* log;  ///< Of its collectives.
  std::uint64_t end;      ///< A queue end that it writes, by which a fault names it.
};

/// The first meeting of a call is also a vote, and the last settles its outcome.
enum class Occasion : std::uint8_t { first, between, last };

struct Beat {
  Job job;  ///< With the copy schedule's steps and chunks.
  const BoundStep* steps;
  std::byte* boxes;  ///< In VRAM, by queue end and place.
  /// In VRAM: the call's number while it goes by copies, and else zero.
  std::uint64_t* call;
  std::uint64_t* meetings;     ///< In VRAM: how many there have been.
  std::uint64_t* has_stalled;  ///< In VRAM: set once a broken card has given up on its copies.
  Pledge* pledge;
  const Partner* partners;
  Journal* journal;
  std::uint64_t* broken;      ///< The general kernel's,
  ccnuma::Endpoint* counter;  ///< its first lane's count of collectives,
  Job* closing_job;           ///< and the job with which that ends the call.
  std::uint64_t timeout_ticks;
  std::uint32_t box_bytes;
  std::uint32_t number;
  std::uint16_t partner_count;
  std::uint16_t groups;  ///< For each step of a reduction.
  Occasion occasion;
  std::uint8_t busy_engines;  ///< A bit for each that had copies in the last beat.

  [[nodiscard]] constexpr std::byte* box(std::uint32_t end, const Parcel& parcel) const {
    return boxes + std::uint64_t{box_bytes} * (end * kBoxesPerQueue + parcel.box);
  }
};

}  // namespace riser
