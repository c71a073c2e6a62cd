// What each wave of a small kernel does for itself, so that none waits for another to send.
//
// The compiler makes far shorter code of branches that nest than of early returns, and of ballots
// and integers than of truth values. scripts/audit/small.py holds the counts.
#pragma once

#include <cstdint>

#include "exec/device/journal_writer.hpp"
#include "exec/device/small_call.hpp"
#include "transports/ccnuma/ll_slot.hpp"

namespace riser::kernel {

using ccnuma::uniform;
using device::detail::ballot;
using device::detail::wave_threads;
using device::detail::WaveMask;

/// Zero for going on, or else one more than a FaultKind.
using Vote = std::uint32_t;

constexpr Vote vote_for(FaultKind kind) { return static_cast<Vote>(kind) + 1; }

template <SmallShape Shape>
struct SmallWave {
  static constexpr bool kHasParts = Shape == SmallShape::two_shot;

  /// The arguments lie in host memory, so all of them are read at once.
  RISER_DEVICE explicit SmallWave(const SmallCall& given)
      : thread(ccnuma::thread_in_row()),
        row(given.row_of_thread[control_thread()]),
        call(uniform(given.arguments)),
        round(channel() * call.channel_stride) {
    row = ccnuma::unhoisted(row);
  }

  [[nodiscard]] RISER_DEVICE std::uint32_t channel() const { return ccnuma::group_in_row(); }
  [[nodiscard]] RISER_DEVICE std::uint32_t control_thread() const {
    return thread % kNarrowWaveThreads;
  }
  [[nodiscard]] RISER_DEVICE bool has_row() const { return row != SmallCall::kNoRow; }

  [[nodiscard]] RISER_DEVICE ccnuma::Endpoint* end() const {
    const std::uint32_t offset = row * sizeof(EndpointRow) + channel() * sizeof(ccnuma::Endpoint);
    return reinterpret_cast<ccnuma::Endpoint*>(reinterpret_cast<std::byte*>(call.rows->ll) +
                                               offset);
  }

  [[nodiscard]] RISER_DEVICE JournalWriter journal() const {
    return {call.journal, call.broken, OpSequence::collectives()};
  }
  static RISER_DEVICE ccnuma::Geometry geometry() {
    return {kMaxChannels, kCardSlots, 2 * kLLChunkBytes};
  }

  /// Reads the state of every end. The result is not zero if another launch has one of them, or an
  /// earlier call has failed.
  [[nodiscard]] RISER_DEVICE WaveMask lock() {
    const bool is_broken = journal().broken() != 0;
    const std::uint64_t launch = device::detail::launch_id();
    seen.slots = ccnuma::unspecified<std::byte*>();
    seen.position = seen.credit = kCardSlots;  // So that it neither lacks credit nor fills.
    if (has_row()) seen = ccnuma::lock(end(), launch);
    const std::uint64_t owner = ccnuma::unhoisted(seen.owner);
    return (ballot(device::guard(owner != 0)) & ballot(owner != launch)) | ballot(is_broken);
  }

  /// This thread's end's next, to read or to write.
  [[nodiscard]] RISER_DEVICE ccnuma::Turn turn() const {
    return ccnuma::claim_read(end(), seen, geometry());
  }
  [[nodiscard]] RISER_DEVICE ccnuma::LLSlot slot() const {
    return {turn().slot, ccnuma::LLSlot::flag_of(turn())};
  }

  /// Not zero if the hop may write only after a barrier, as the control threads have to look at
  /// credits or to fill a slot. All waves agree on it, since it goes by the credit that the call
  /// began with.
  [[nodiscard]] RISER_DEVICE std::uint32_t must_make_room(std::uint32_t hop) const {
    constexpr std::uint32_t kWriters = (1U << (kMaxOperands - 1)) - 1;
    const WaveMask lacking =
        ballot(ccnuma::lacks_credit(seen, geometry())) | ballot(slot().must_be_filled(geometry()));
    return static_cast<std::uint32_t>(lacking) & kWriters << first_writer_of(hop);
  }

  static RISER_DEVICE std::uint32_t piece_of(std::uint32_t pieces, std::uint32_t index) {
    return pieces >> 4 * index & 0xf;
  }
  /// Its offset in a block, in this round.
  [[nodiscard]] RISER_DEVICE std::uint32_t chunk_of(std::uint32_t piece) const {
    return kHasParts ? round + piece * call.chunk_units * ccnuma::kUnitBytes : round;
  }
  /// That of this thread's end. One that starts beyond the block has no message.
  [[nodiscard]] RISER_DEVICE std::uint32_t own_chunk() const {
    const std::uint32_t pieces =
        control_thread() < kControlThreads ? +call.scattered_pieces : +call.gathered_pieces;
    const std::uint32_t piece = piece_of(pieces, control_thread() % kMaxOperands);
    const std::uint32_t own = call.counts.own;
    return chunk_of(control_thread() - first_reader_of(0) < kControlThreads ? own : piece);
  }
  [[nodiscard]] RISER_DEVICE bool has_message() const {
    return !kHasParts || own_chunk() < call.block_bytes;
  }

  /// Polls until `lacking`, which gives the wave's ballot, gives zero. It is told how often it has
  /// been asked before.
  template <class Lacking>
  [[nodiscard]] RISER_DEVICE Vote await(Lacking lacking) {
    device::detail::WaitTimer timer(call.journal->limits(call.timeout_ticks));
    Vote vote = 0;
    WaveMask lacks = 0;
    do {
      lacks = lacking(timer.polls());
      if (lacks != 0) {
        RISER_MARK(aside);
        const auto outcome = static_cast<Vote>(timer.pause());
        vote = device::detail::WaveValues(ccnuma::unhoisted(outcome)).of(0);
        lacks = vote == 0 ? lacks : 0;
      }
    } while (uniform(lacks) != 0);
    static_assert(vote_for(FaultKind::none) == static_cast<Vote>(ccnuma::WaitOutcome::stopped) &&
                  vote_for(FaultKind::timeout) ==
                      static_cast<Vote>(ccnuma::WaitOutcome::timed_out));
    return vote;
  }

  /// A barrier, after which the wave's threads have all waves' votes among them. A wave that
  /// already sees another's vote for the next barrier only gives up the sooner.
  [[nodiscard]] RISER_DEVICE Vote barrier(Vote mine) const {
    struct Votes {
      Vote of_wave[kNarrowWaveThreads];
    };
    Votes& votes = device::shared<Votes>();
    votes.of_wave[thread / wave_threads()] = mine;
    device::detail::lds_barrier();
    const std::uint32_t last_wave =
        first_control_thread(call.chunk_units, wave_threads()) / wave_threads();
    return votes.of_wave[control_thread() < last_wave ? control_thread() : last_wave];
  }

  /// Keeps the compiler from working out all that a loop might need before its first pass.
  RISER_DEVICE void begin_pass() {
    thread = ccnuma::unhoisted(thread);
    call.counts = uniform(call.counts);
  }

  std::uint32_t thread;
  std::uint32_t row;
  SmallArguments call;
  std::uint32_t round;  ///< The offset of its first chunk in a block.
  ccnuma::Endpoint seen{};
};

}  // namespace riser::kernel
