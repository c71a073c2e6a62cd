// One channel of a small call, in LL words. It sends and expects the very messages of the general
// kernel, so ranks need not agree on which of the two they run.
#pragma once

#include <cstdint>

#include "exec/device/accumulators.hpp"
#include "exec/device/small_control_threads.hpp"

namespace riser::kernel {

/// A wave that carries 8 bytes of each chunk in each thread. It writes the output before the tags
/// are checked, since a failure overwrites that, but it sends nothing on until then.
template <SmallShape Shape, class T>
class SmallMover {
 public:
  RISER_DEVICE explicit SmallMover(const SmallWave<Shape>& wave)
      : wave_(wave), limit_(wave.call.block_bytes) {}

  RISER_DEVICE void run() {
    load_input();
    if (const WaveMask refused = wave_.lock(); (refused | wave_.must_make_room(0)) != 0) {
      RISER_MARK(aside);
      barrier(refused != 0 ? vote_for(FaultKind::overlap) : 0);
    }
    // With two hops there is room for only one copy of the code, which is the one in the loop.
    if constexpr (!kHasParts) send(0);
    std::uint32_t hop = 0;
    do {
      wave_.begin_pass();
      if constexpr (kHasParts) send(hop);
      RISER_MARK(movers);
      const Vote vote = receive(hop);
      if (Shape != SmallShape::all_gather && hop == 0) {
        sum();
      } else {
        gather();
      }
      barrier(vote);
      hop ^= kHasParts ? 1 : 0;
      wave_.round += hop == 0 ? call().round_stride : 0;
      if (wave_.round < limit_) go_on(hop);
    } while (wave_.round < uniform(limit_));
    if (uniform(limit_) == 0) poison_output();
    // No load is left for the control threads' code to wait for.
    ccnuma::unhoisted(own_);
  }

 private:
  using Slots = device::detail::WaveValues<ccnuma::LLSlot>;
  using Chunks = device::detail::WaveValues<std::uint32_t>;
  using Unit = std::uint64_t;
  using Half = std::uint32_t;
  static constexpr std::uint32_t kHalfBytes = sizeof(Half);
  static constexpr bool kHasHalfUnits = granule_of(Shape) == kHalfBytes;
  static constexpr std::uint32_t kMostPeers = kMaxOperands - 1;
  static constexpr bool kHasParts = SmallWave<Shape>::kHasParts;

  [[nodiscard]] RISER_DEVICE const SmallArguments& call() const { return wave_.call; }
  [[nodiscard]] RISER_DEVICE SmallCounts counts() const { return wave_.call.counts; }
  /// Of this thread's unit, in a block. A chunk is named by its own offset there.
  [[nodiscard]] RISER_DEVICE std::uint32_t offset_in(std::uint32_t chunk) const {
    return chunk + wave_.thread * ccnuma::kUnitBytes;
  }
  [[nodiscard]] RISER_DEVICE bool is_in_block(std::uint32_t chunk) const {
    return offset_in(chunk) < limit_;
  }

  /// In place of a word beyond the block it loads the last, which costs less than a branch.
  [[nodiscard]] RISER_DEVICE Unit load_unit(std::uint32_t chunk) const {
    const auto word = [&]<class Word>(Word, std::uint32_t at) RISER_INLINE {
      const std::uint32_t last = call().block_bytes - sizeof(Word);
      return Unit{device::load<Word>(call().input + (at < last ? at : last))};
    };
    if constexpr (kHasHalfUnits) {
      return word(Half{}, offset_in(chunk)) | word(Half{}, offset_in(chunk) + kHalfBytes) << 32;
    } else {
      return word(Unit{}, offset_in(chunk));
    }
  }

  RISER_DEVICE void store_unit(std::uint32_t chunk, std::uint32_t block, Unit value) const {
    const std::uint32_t start = Shape == SmallShape::all_gather ? block * call().block_bytes : 0;
    const std::uint32_t at = offset_in(chunk);
    if (at + kHalfBytes < limit_) device::store(call().output + (start + at), value);
    if (!kHasHalfUnits || uniform(limit_ % ccnuma::kUnitBytes) == 0) return;
    RISER_MARK(aside);
    if (at + kHalfBytes == limit_)
      device::store(call().output + (start + at), static_cast<std::uint32_t>(value));
  }

  /// Starts something for each peer, and then ends each in reverse, so that all are in flight
  /// together. Registers cannot be indexed, so it is unrolled.
  template <std::uint32_t Index = 0, class Start, class End>
  RISER_DEVICE void for_each_peer(Start start, End end) const {
    const auto started = start(Index);
    if constexpr (Index + 1 < kMostPeers) {
      if (counts().peers > Index + 1) {
        RISER_MARK(aside);
        for_each_peer<Index + 1>(start, end);
      }
    }
    end(Index, started);
  }

  /// For the same reason, a loop takes the first unit, and the rest move up.
  RISER_DEVICE Unit take_unit() {
    const Unit first = units_[0];
    unrolled<kMostPeers - 1>([&](std::uint32_t i) RISER_INLINE { units_[i] = units_[i + 1]; });
    return first;
  }

  RISER_DEVICE void load_input() {
    own_ = load_unit(wave_.chunk_of(counts().own));
    if constexpr (kHasParts) {
      const Chunks chunks(wave_.own_chunk());
      unrolled<kMostPeers>([&](std::uint32_t i)
                               RISER_INLINE { units_[i] = load_unit(chunks.of(i)); });
    } else {
      unrolled<kMostPeers>([&](std::uint32_t i)
                               RISER_INLINE { units_[i] = ccnuma::unspecified<Unit>(); });
    }
  }

  RISER_DEVICE void go_on(std::uint32_t hop) {
    if (hop == 0) {
      RISER_MARK(aside);
      wave_.seen.position += wave_.has_row();  // Only a last round has ends without a message.
      load_input();
    }
    if (wave_.must_make_room(hop) != 0) {
      RISER_MARK(aside);
      barrier(0);
    }
    if constexpr (!kHasParts) send(hop);
  }

  RISER_DEVICE void send(std::uint32_t hop) {
    if constexpr (kHasParts) {
      const Slots slots(wave_.slot());
      const Chunks chunks(wave_.own_chunk());
      const std::uint32_t first = first_writer_of(hop);
      const std::uint32_t end = first + (hop == 0 ? counts().peers : counts().copies);
      std::uint32_t thread = first;
      RISER_NO_UNROLL
      do {
        const Unit scattered = take_unit();
        put(slots.of(thread), chunks.of(thread), hop == 0 ? scattered : own_);
      } while (++thread < end);
    } else {
      publish();
    }
    if constexpr (Shape == SmallShape::all_gather) store_unit(wave_.round, counts().own, own_);
  }

  /// After a failure, it runs on to its end as if the block were empty, and keeps its vote.
  RISER_DEVICE void barrier(Vote vote) {
    vote_ = vote_ != 0 ? vote_ : vote;
    limit_ = uniform(ballot(wave_.barrier(vote_) != 0) != 0 ? 0 : limit_);
  }

  RISER_DEVICE void put(const ccnuma::LLSlot& slot, std::uint32_t chunk, Unit value) const {
    if (is_in_block(chunk)) slot.put_unit(wave_.thread, value);
  }

  RISER_DEVICE void publish() const {
    const Slots slots(wave_.slot());
    put(slots.of(0), wave_.round, own_);
    RISER_NO_UNROLL
    for (std::uint32_t copy = 1; copy < counts().copies; ++copy) {
      RISER_MARK(aside);
      put(slots.of(copy), wave_.round, own_);
    }
  }

  static RISER_DEVICE WaveMask threads_that_lack(std::uint32_t flag_diff) {
    return ballot(device::guard(flag_diff != 0));
  }

  /// Gets this thread's unit from each peer. While one is late, it polls only a word of each, which
  /// spares the bus.
  [[nodiscard]] RISER_DEVICE Vote receive(std::uint32_t hop) {
    const Slots slots(wave_.slot());
    const Chunks chunks(kHasParts ? wave_.own_chunk() : 0);
    constexpr std::uint32_t kEagerPolls = 16;
    const std::uint32_t first = first_reader_of(hop);
    return wave_.await([&](std::uint32_t polls) RISER_INLINE {
      wave_.begin_pass();
      WaveMask lacking = 0;
      if (polls >= kEagerPolls) {
        RISER_MARK(aside);
        const bool has_message = wave_.has_message();
        std::uint32_t flag_diff = 0;
        if ((wave_.control_thread() - first < counts().peers) & has_message)
          flag_diff = wave_.slot().first_flag_diff();
        lacking = ballot(flag_diff != 0);
      }
      if (uniform(lacking) == 0) {
        std::uint32_t flag_diff = 0;
        for_each_peer([&](std::uint32_t i)
                          RISER_INLINE { return slots.of(first + i).load_unit(wave_.thread); },
                      [&](std::uint32_t i, ccnuma::LLSlot::Words words) RISER_INLINE {
                        const std::uint32_t found = slots.of(first + i).flag_diff(words);
                        const bool is_wanted = !kHasParts || is_in_block(chunks.of(first + i));
                        flag_diff |= is_wanted ? found : 0;
                        units_[i] = ccnuma::LLSlot::data_of(words);
                      });
        lacking = threads_that_lack(flag_diff);
        if (!kHasParts) lacking &= ballot(is_in_block(wave_.round));
      }
      return lacking;
    });
  }

  /// There is room for only one copy of the rounding, so the groups' total takes a pass of its own.
  RISER_DEVICE void sum() {
    Sum<T, Unit> sum;
    Sum<T, Unit> of_groups;
    Unit rounded = ccnuma::unspecified<Unit>();
    std::uint32_t source = 0;
    std::uint32_t roundings = counts().roundings;
    RISER_NO_UNROLL
    do {
      if (source <= counts().peers) {
        Unit unit = own_;
        if (source != counts().own) unit = take_unit();
        sum.add(unit, call().weight);
      }
      if ((roundings & 1) != 0) {
        rounded = sum.rounded();
        if (roundings != 1) {
          RISER_MARK(aside);
          of_groups.add(rounded, 1);
          sum = source == counts().peers ? of_groups : Sum<T, Unit>();
        }
      }
      ++source;
    } while ((roundings >>= 1) != 0);
    own_ = rounded;
    store_unit(wave_.chunk_of(counts().own), 0, own_);
  }

  RISER_DEVICE void gather() {
    std::uint32_t peer = 0;
    RISER_NO_UNROLL
    do {
      const std::uint32_t piece = wave_.piece_of(call().gathered_pieces, peer);
      store_unit(wave_.chunk_of(piece), piece, take_unit());
    } while (++peer < counts().peers);
  }

  /// Each thread poisons only the units that it would have written, but not the rank's own block
  /// of an all-gather in place.
  RISER_DEVICE void poison_output() {
    RISER_MARK(aside);
    limit_ = call().block_bytes;
    wave_.round = wave_.channel() * call().channel_stride;
    RISER_NO_UNROLL
    do {
      std::uint32_t piece = 0;
      RISER_NO_UNROLL
      do {
        const bool is_input = Shape == SmallShape::all_gather &&
                              call().output + piece * call().block_bytes == call().input;
        if (!is_input) store_unit(wave_.chunk_of(piece), piece, ~Unit{0});
      } while (Shape != SmallShape::one_shot && ++piece <= counts().peers);
      wave_.round += call().round_stride;
    } while (wave_.round < limit_);
  }

  SmallWave<Shape> wave_;
  std::uint32_t limit_;  ///< The block's size, or zero after a failure.
  Vote vote_ = 0;
  Unit own_ = 0;              ///< Of the input, and then the sum.
  Unit units_[kMostPeers]{};  ///< For the peers, and then from them.
};

template <SmallShape Shape, class T = float>
RISER_DEVICE void run_small_call(const SmallCall& call) {
  const SmallWave<Shape> wave(call);
  const std::uint32_t first = uniform(wave.thread);
  // The last movers may fill only half of a wide wave.
  const std::uint32_t units = wave.call.chunk_units;
  if (wave.thread - units < first_control_thread(units, wave_threads()) - units) return;
  if (first < wave.call.chunk_units) SmallMover<Shape, T>(wave).run();
  if (uniform(first) >= wave.call.chunk_units) {
    RISER_MARK(control_threads);
    SmallControlThreads<Shape>(wave).run();
  }
}

}  // namespace riser::kernel
