// The definition of the lossless codec on one unit. Kernels run it, and SIMD code must match it.
//
// A value's top byte is the eight bits after its sign: an exponent, or for half, an exponent and
// three more bits. In a block of a real tensor, nearly all lie close below the largest. So a body
// holds each as a short code: zero for zero, and otherwise its distance from the block's base. A
// unit with any other top byte escapes: it keeps them whole, and the last ones go into a record.
#pragma once

#include <cstdint>
#include <type_traits>

#include "exec/coded_chunk.hpp"
#include "exec/packed_codes.hpp"

namespace riser {

using LosslessUnit = WordArray<kLosslessUnitBytes / sizeof(std::uint32_t)>;

/// A coded unit is a body and then a record, which counts only if the unit escapes.
template <class T>
struct Lossless {
  static constexpr bool kIsFloat = std::is_same_v<T, float>;
  static constexpr std::uint32_t kWords = kLosslessUnitBytes / sizeof(std::uint32_t);
  static constexpr std::uint32_t kCodeBits = std::is_same_v<T, Float16> ? 6 : 4;
  static constexpr std::uint32_t kTopWords = kWords / sizeof(T);
  static constexpr std::uint32_t kFirstTop = kWords - kTopWords;
  using Codes = PackedCodes<kCodeBits, kTopWords>;
  static constexpr std::uint32_t kBodyWords = kFirstTop + Codes::kWords;

  /// The same bits, with the top bytes last.
  static RISER_ARITHMETIC LosslessUnit split(LosslessUnit unit) {
    if constexpr (kIsFloat) exchange<16>(unit, 0);
    exchange<8>(unit, kFirstTop - kTopWords);
    RISER_UNROLL
    for (std::uint32_t i = kFirstTop; i < kWords; ++i) {
      const std::uint32_t low = unit.at[i - kTopWords];
      const std::uint32_t high = unit.at[i];
      unit.at[i - kTopWords] = select(in_each_byte(0x80), high, low);
      unit.at[i] = select(in_each_byte(1), low >> 7, high << 1);
    }
    return unit;
  }

  static RISER_ARITHMETIC LosslessUnit join(LosslessUnit unit) {
    RISER_UNROLL
    for (std::uint32_t i = kFirstTop; i < kWords; ++i) {
      const std::uint32_t others = unit.at[i - kTopWords];
      const std::uint32_t top = unit.at[i];
      unit.at[i - kTopWords] = select(in_each_byte(0x80), top << 7, others);
      unit.at[i] = select(in_each_byte(0x80), others, top >> 1);
    }
    exchange<8>(unit, kFirstTop - kTopWords);
    if constexpr (kIsFloat) exchange<16>(unit, 0);
    return unit;
  }

  /// The least base that a split unit allows. A block takes the largest of its units'.
  static RISER_ARITHMETIC std::uint32_t base_of(const LosslessUnit& unit) {
    std::uint32_t largest = kLargestCode << 24;
    RISER_UNROLL
    for (std::uint32_t i = 0; i < 4 * kTopWords; ++i) {
      const std::uint32_t top = unit.at[kFirstTop + i / 4] << i % 4 * 8;
      largest = top > largest ? top : largest;
    }
    return (largest >> 24) - kLargestCode;
  }

  /// Codes a split unit, and says whether it escapes.
  static RISER_ARITHMETIC bool encode(LosslessUnit& unit, std::uint32_t base) {
    WordArray<kTopWords> codes;
    std::uint32_t all = 0;
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kTopWords; ++i) {
      const std::uint32_t top = unit.at[kFirstTop + i];
      const std::uint32_t ones = one_unless_zero(top);
      // A byte that is too small wraps, to more than any code.
      const std::uint32_t distances = top - ones * (base + 1);
      all |= distances;
      codes.at[i] = distances + ones;
    }
    const bool escapes = (all & ~Codes::kOwnBits) != 0;
    codes = Codes::pack(codes);
    RISER_UNROLL
    for (std::uint32_t i = kFirstTop; i < kBodyWords; ++i)
      unit.at[i] = escapes ? unit.at[i] : codes.at[i - kFirstTop];
    return escapes;
  }

  /// Gives a split unit, for one that did not escape.
  static RISER_ARITHMETIC void decode(LosslessUnit& unit, std::uint32_t base) {
    WordArray<kTopWords> codes{};
    RISER_UNROLL
    for (std::uint32_t i = kFirstTop; i < kBodyWords; ++i) codes.at[i - kFirstTop] = unit.at[i];
    codes = Codes::unpack(codes);
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kTopWords; ++i)
      unit.at[kFirstTop + i] = codes.at[i] + one_unless_zero(codes.at[i]) * base;
  }

 private:
  static constexpr std::uint32_t kLargestCode = (1U << kCodeBits) - 1;

  static RISER_ARITHMETIC std::uint32_t select(std::uint32_t mask, std::uint32_t set,
                                               std::uint32_t clear) {
    return (set & mask) | (clear & ~mask);
  }

  static RISER_ARITHMETIC std::uint32_t one_unless_zero(std::uint32_t bytes) {
    return (((bytes & in_each_byte(0x7f)) + in_each_byte(0x7f)) | bytes) >> 7 & in_each_byte(1);
  }

  /// Of the words from `first` on, the first half gets all lower fields of so many bits, and the
  /// second all upper ones. It undoes itself.
  template <std::uint32_t Bits>
  static RISER_ARITHMETIC void exchange(LosslessUnit& unit, std::uint32_t first) {
    constexpr std::uint32_t kLower = Bits == 16 ? 0xffff : 0x00ff'00ff;
    const std::uint32_t half = (kWords - first) / 2;
    RISER_UNROLL
    for (std::uint32_t i = first; i < first + half; ++i) {
      const std::uint32_t one = unit.at[i];
      const std::uint32_t other = unit.at[i + half];
      unit.at[i] = select(kLower, one, other << Bits);
      unit.at[i + half] = select(kLower, one >> Bits, other);
    }
  }
};

static_assert(CodedChunk(Codec::lossless, DataType::bfloat16, 0).body_bytes ==
              4 * Lossless<BFloat16>::kBodyWords);
static_assert(CodedChunk(Codec::lossless, DataType::float16, 0).body_bytes ==
              4 * Lossless<Float16>::kBodyWords);
static_assert(CodedChunk(Codec::lossless, DataType::float32, 0).body_bytes ==
              4 * Lossless<float>::kBodyWords);

}  // namespace riser
