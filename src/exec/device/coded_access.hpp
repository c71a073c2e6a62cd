// Where a kernel thread's unit lies, in a chunk as it is and in a coded one. Each access of four
// neighbouring threads fills 64 bytes, and each of a tile's bodies is one run.
#pragma once

#include <cstdint>

#include "exec/coded_chunk.hpp"
#include "exec/device/mover.hpp"
#include "exec/packed_codes.hpp"

namespace riser::kernel {

static_assert(kTileUnits == kNarrowWaveThreads);

/// Words `First` to `End` of an array, in accesses of 16 bytes and perhaps a last one of 8.
/// `offset_of` takes the bytes of the thread's earlier accesses, and of this one.
template <std::uint32_t First, std::uint32_t End>
struct WordRange {
  static constexpr std::uint32_t kCount = End - First < 4 ? 2 : 4;
  using Access = std::conditional_t<kCount == 4, device::Pack, std::uint64_t>;

  template <std::uint32_t Size, class OffsetOf>
  static RISER_DEVICE void load(WordArray<Size>& words, const std::byte* from, OffsetOf offset_of,
                                std::uint32_t done = 0) {
    const auto part = __builtin_bit_cast(WordArray<kCount>,
                                         device::load<Access>(from + offset_of(done, 4 * kCount)));
    unrolled<kCount>([&](std::uint32_t i) RISER_INLINE { words.at[First + i] = part.at[i]; });
    if constexpr (First + kCount < End)
      WordRange<First + kCount, End>::load(words, from, offset_of, done + 4 * kCount);
  }

  template <std::uint32_t Size, class OffsetOf>
  static RISER_DEVICE void put(std::byte* to, const WordArray<Size>& words, OffsetOf offset_of,
                               std::uint32_t done = 0) {
    WordArray<kCount> part;
    unrolled<kCount>([&](std::uint32_t i) RISER_INLINE { part.at[i] = words.at[First + i]; });
    ccnuma::put(to + offset_of(done, 4 * kCount), __builtin_bit_cast(Access, part));
    if constexpr (First + kCount < End)
      WordRange<First + kCount, End>::put(to, words, offset_of, done + 4 * kCount);
  }
};

/// Whole units of this size, from `first` on.
struct InBlock {
  RISER_DEVICE InBlock(std::uint32_t first, std::uint32_t unit, std::uint32_t unit_bytes)
      : start(first + (unit - unit % kBlockUnits) * unit_bytes +
              unit % kBlockUnits * sizeof(device::Pack)) {}

  RISER_DEVICE std::size_t operator()(std::uint32_t done, std::uint32_t /*bytes*/) const {
    return std::size_t{start} + std::size_t{done} * kBlockUnits;
  }

  std::uint32_t start;
};

struct InTile {
  RISER_DEVICE InTile(const CodedChunk& chunk, std::uint32_t unit)
      : place(unit % kTileUnits),
        start(chunk.bodies + (unit - place) * chunk.body_bytes),
        units(chunk.units - (unit - place) < kTileUnits ? chunk.units - (unit - place)
                                                        : +kTileUnits) {}

  RISER_DEVICE std::uint32_t operator()(std::uint32_t done, std::uint32_t bytes) const {
    return start + done * units + place * bytes;
  }

  std::uint32_t place;
  std::uint32_t start;
  std::uint32_t units;
};

RISER_DEVICE bool has_bit(std::uint32_t bits, std::uint32_t index) {
  return (bits >> index & 1) != 0;
}

/// For bits that all threads share.
template <class Visit>
RISER_DEVICE void for_each_bit(std::uint32_t bits, Visit visit) {
  RISER_NO_UNROLL
  for (bits = ccnuma::uniform(bits); bits != 0; bits &= bits - 1) visit(__builtin_ctz(bits));
}

}  // namespace riser::kernel
