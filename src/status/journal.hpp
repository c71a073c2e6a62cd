// What a rank's executor writes down as it runs. It lies in shared host memory, so that peers can
// read it even while the rank is frozen, or only replays graphs. Usable in kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/op_sequence.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser {

/// The most channels that share a call.
inline constexpr std::uint32_t kMaxChannels = 32;

/// The most workgroups of one kernel. So many are resident at once on the smallest card.
inline constexpr std::uint32_t kMaxGroups = 32;

/// Each word is written whole. A card's stores land in any order, so a signature says itself which
/// call it belongs to. A call that fails is started and never finished, and later ones leave no
/// trace.
struct alignas(ccnuma::kLineBytes) SequenceLog {
  static constexpr std::uint32_t kRecent = 32;

  std::uint64_t started;
  /// The last call that is finished, where one writer can tell. A kernel has several, and so notes
  /// the last call that each channel has done its share of, which may be nothing.
  std::uint64_t finished;
  /// The signature of call n is at n % kRecent.
  ccnuma::Tag recent[kRecent];
  std::uint64_t finished_channels[kMaxChannels];
};

/// An executor records `hung_up` as a mismatch with the tag kHungUp. In an `overlap`, two kernels
/// ran calls of one op sequence at once.
enum class FaultKind : std::uint8_t { none, timeout, mismatch, hung_up, overlap, stalled_copy };

/// What the executor itself first found wrong.
struct Fault {
  std::uint64_t kind;  ///< Written last, and before the stop word.
  std::uint64_t sequence;
  std::uint64_t end;     ///< The queue end,
  std::uint64_t reader;  ///< and for a writer, whose credit it lacked.
  ccnuma::Tag mine;
  ccnuma::Tag theirs;
};

/// Starts as zeros. A SequenceLog for each op sequence follows it.
struct alignas(ccnuma::kLineBytes) Journal {
  /// Anybody may set it to 1, and nobody clears it. Every call then ends soon, and fails.
  std::uint64_t stop;
  std::uint64_t clock;  ///< The rank's, which its watchdog advances.
  alignas(ccnuma::kLineBytes) Fault fault;

  static constexpr std::size_t bytes(int ranks) {
    return sizeof(Journal) + OpSequence::count(ranks) * sizeof(SequenceLog);
  }

  [[nodiscard]] RISER_DEVICE device::detail::WaitLimits limits(std::uint64_t timeout_ticks) const {
    return {&stop, &clock, timeout_ticks};
  }

  [[nodiscard]] RISER_DEVICE SequenceLog* log(OpSequence sequence) {
    return reinterpret_cast<SequenceLog*>(this + 1) + sequence.index;
  }
};

}  // namespace riser
