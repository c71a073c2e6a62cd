// Codes of fewer than 8 bits, from one in each byte to no bit wasted. Usable in kernels.
#pragma once

#include <cstdint>

#include "exec/element.hpp"
#include "transports/ccnuma/compiler_hints.hpp"

namespace riser {

template <std::uint32_t Count>
struct WordArray {
  std::uint32_t at[Count];
};

constexpr std::uint32_t in_each_byte(std::uint32_t byte) { return byte * 0x0101'0101; }

/// The last words' codes go into the spare bits of the others' bytes.
template <std::uint32_t Bits, std::uint32_t Count>
struct PackedCodes {
  static constexpr std::uint32_t kWords = Count * Bits / 8;
  static constexpr std::uint32_t kMoved = Count - kWords;
  static constexpr std::uint32_t kOwnBits = in_each_byte((1U << Bits) - 1);

  /// Word i carries the bits from here on, of word kWords + i % kMoved.
  static constexpr std::uint32_t first_bit_in(std::uint32_t i) { return i / kMoved * (8 - Bits); }

  static RISER_ARITHMETIC WordArray<Count> pack(WordArray<Count> codes) {
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kWords; ++i)
      codes.at[i] |= codes.at[kWords + i % kMoved] << (Bits - first_bit_in(i)) & ~kOwnBits;
    return codes;
  }

  /// Reads only the first kWords.
  static RISER_ARITHMETIC WordArray<Count> unpack(const WordArray<Count>& packed) {
    WordArray<Count> codes{};
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kWords; ++i) {
      codes.at[i] = packed.at[i] & kOwnBits;
      codes.at[kWords + i % kMoved] |= (packed.at[i] & ~kOwnBits) >> (Bits - first_bit_in(i));
    }
    return codes;
  }
};

}  // namespace riser
