// A step's pass under the lossless codec. It reduces with the accumulators of a plain pass.
#pragma once

#include <cstdint>

#include "exec/device/coded_access.hpp"
#include "exec/lossless.hpp"

namespace riser::kernel {

/// One thread's unit. Every thread of a wave has one, since they code together.
template <class T>
class LosslessMover {
 public:
  RISER_DEVICE LosslessMover(const Move& move, const CodedChunk& chunk, std::uint32_t unit)
      : move_(move), chunk_(chunk), unit_(unit) {}

  /// `records` counts the chunk's, in LDS.
  template <class Reducer>
  RISER_DEVICE void run(std::uint32_t& records) const {
    LosslessUnit unit = reduce<Reducer>();
    const BoundStep& step = move_.step;
    RISER_NO_UNROLL
    for (std::uint32_t target = 0; target < step.target_count; ++target) {
      if (!has_bit(step.coded_targets, target) && exists())
        Whole::put(target_at(target), unit, in_block());
    }
    if (step.coded_targets != 0) send(Format::split(unit), records);
  }

 private:
  using Format = Lossless<T>;
  using Whole = WordRange<0, Format::kWords>;
  using Body = WordRange<0, Format::kBodyWords>;
  using Record = WordRange<Format::kBodyWords, Format::kWords>;
  static constexpr std::uint32_t kPacks = kLosslessUnitBytes / sizeof(device::Pack);

  struct Packs {
    device::Pack at[kPacks];
  };

  [[nodiscard]] RISER_DEVICE bool exists() const { return unit_ < chunk_.units; }
  /// A thread beyond the end reads the last unit, and writes none.
  [[nodiscard]] RISER_DEVICE std::uint32_t held() const {
    return unhoisted(exists() ? unit_ : chunk_.units - 1);
  }
  [[nodiscard]] RISER_DEVICE InBlock in_block() const {
    return {chunk_.rest, held(), kLosslessUnitBytes};
  }
  [[nodiscard]] RISER_DEVICE std::uint32_t header_offset() const {
    return chunk_.headers + held() / kTileUnits * sizeof(TileHeader);
  }
  [[nodiscard]] RISER_DEVICE std::byte* target_at(std::uint32_t target) const {
    return move_.operands.targets[move_.first + target];
  }

  /// A slot's tag is checked only afterwards, so its header may be anything.
  [[nodiscard]] RISER_DEVICE auto in_record(std::uint32_t first_record,
                                            std::uint32_t escapes) const {
    const std::uint32_t record =
        first_record + __builtin_popcount(escapes & ((1U << held() % kTileUnits) - 1));
    const std::uint32_t offset = chunk_.bytes_with(record < chunk_.units ? record : 0);
    return [offset](std::uint32_t, std::uint32_t) RISER_INLINE { return offset; };
  }

  template <class Reducer>
  [[nodiscard]] RISER_DEVICE LosslessUnit reduce() const {
    using Results = typename Reducer::template Of<device::Pack>;
    Results sums[kPacks];
    std::uint32_t source = 0;
    RISER_NO_UNROLL
    do {
      const auto data = __builtin_bit_cast(Packs, receive(source));
      unrolled<kPacks>([&](std::uint32_t i)
                           RISER_INLINE { sums[i].take(move_, source, data.at[i]); });
    } while (!std::is_same_v<Results, Copy<device::Pack>> && ++source < move_.step.source_count);
    Packs results;
    unrolled<kPacks>([&](std::uint32_t i) RISER_INLINE { results.at[i] = sums[i].result(move_); });
    return __builtin_bit_cast(LosslessUnit, results);
  }

  [[nodiscard]] RISER_DEVICE LosslessUnit receive(std::uint32_t source) const {
    const std::byte* from = move_.operands.sources[move_.first + source];
    LosslessUnit unit{};
    if (!has_bit(move_.step.coded_sources, source)) {
      Whole::load(unit, from, in_block());
      return unit;
    }
    const auto header = device::load<device::Pack>(from + header_offset());
    Body::load(unit, from, InTile(chunk_, held()));
    const std::uint32_t place = held() % kTileUnits;
    const std::uint32_t bases = place < kTileUnits / 2 ? header[0] : header[1];
    if (has_bit(header[2], place)) {
      RISER_MARK(aside);
      Record::load(unit, from, in_record(header[3], header[2]));
    } else {
      Format::decode(unit, bases >> place / kBlockUnits % 4 * 8 & 0xff);
    }
    return Format::join(unit);
  }

  RISER_DEVICE void send(LosslessUnit unit, std::uint32_t& records) const {
    using device::detail::shuffle;
    const std::uint32_t thread = ccnuma::thread_in_row() % wave_threads();
    const std::uint32_t place = thread % kTileUnits;
    const std::uint32_t tile_start = thread - place;
    std::uint32_t base = Format::base_of(unit);
    unrolled<2>([&](std::uint32_t i) RISER_INLINE {
      const std::uint32_t other = shuffle(base, thread ^ (1U << i));
      base = other > base ? other : base;
    });
    const bool escapes = Format::encode(unit, base) && exists();

    const std::uint64_t all_escapes = device::detail::ballot(escapes);
    const auto tile_escapes = static_cast<std::uint32_t>(all_escapes >> tile_start);
    std::uint32_t first_record = 0;
    if (all_escapes != 0) {
      RISER_MARK(aside);
      if (place == 0)
        first_record = device::detail::add_shared(records, __builtin_popcount(tile_escapes));
      first_record = shuffle(first_record, tile_start);
    }

    // Each of a tile's first threads has a byte of the header, so that it leaves in one write.
    const std::uint32_t block_base = shuffle(base, tile_start + place * kBlockUnits % kTileUnits);
    const std::uint32_t word =
        place < offsetof(TileHeader, first_record) ? tile_escapes : first_record;
    const auto header_byte = static_cast<std::uint8_t>(
        place < offsetof(TileHeader, escapes) ? block_base : word >> place % 4 * 8);
    const bool has_header_byte = place < sizeof(TileHeader) && unit_ - place < chunk_.units;
    RISER_NO_UNROLL
    for (std::uint32_t target = 0; target < move_.step.target_count; ++target) {
      if (!has_bit(move_.step.coded_targets, target)) continue;
      std::byte* to = target_at(target);
      if (has_header_byte) ccnuma::put(to + header_offset() + place, header_byte);
      if (exists()) Body::put(to, unit, InTile(chunk_, unit_));
      if (escapes) {
        RISER_MARK(aside);
        Record::put(to, unit, in_record(first_record, tile_escapes));
      }
    }
  }

  const Move& move_;
  const CodedChunk& chunk_;
  std::uint32_t unit_;
};

template <class T, class Reducer>
RISER_DEVICE void move_lossless_units(const Move& move, std::uint32_t bytes,
                                      std::uint32_t& records) {
  RISER_NO_UNROLL
  for (std::uint32_t unit = unhoisted(move.thread);; unit += group_threads(wave_threads())) {
    const CodedChunk chunk(Codec::lossless, kCodedType<T>, ccnuma::uniform(bytes));
    if (ccnuma::uniform(unit - ccnuma::thread_in_row() % wave_threads()) >= chunk.units) return;
    if constexpr (std::is_same_v<T, BFloat16> && Reducer::is_hot) RISER_MARK(lossless_begin);
    LosslessMover<T>(move, chunk, unit).template run<Reducer>(records);
    RISER_MARK(coded_end);
  }
}

/// All but the chunk's rest.
RISER_DEVICE void move_lossless(const Move& move, std::uint32_t bytes, std::uint32_t& records) {
  visit_coded_type(move.reduction.type, [&]<class T>(T) RISER_INLINE {
    if (move.step.only_copies(move.reduction))
      return move_lossless_units<T, Reducer<std::uint8_t, CopyOf>>(move, bytes, records);
    if (move.reduction.op == ReduceOp::sum)
      return move_lossless_units<T, Reducer<T, Sum>>(move, bytes, records);
    move_lossless_units<T, Reducer<T, Accumulator>>(move, bytes, records);
  });
}

}  // namespace riser::kernel
