// The definition of int8 and int6 on one unit. Kernels run it, and SIMD code must match it.
//
// A unit's values are rotated, by fixed signs and a Hadamard matrix, which spreads an outlier over
// all of them. They are then rounded to multiples of a scale. A rotation would spread a NaN or an
// infinity too, so a unit that has one is left unrotated, and gives those the outermost codes.
#pragma once

#include <cstdint>

#include "exec/coded_chunk.hpp"
#include "exec/packed_codes.hpp"

namespace riser {

struct UnitValues {
  float at[kLossyUnitValues];
};

struct QuantisedUnit {
  static constexpr std::uint32_t kWords = kLossyUnitValues / sizeof(std::uint32_t);
  static constexpr std::uint32_t kUnrotated = 0x8000;

  WordArray<kWords> codes;  ///< A byte each.
  std::uint32_t scale;      ///< A bfloat16, with kUnrotated in place of its sign.
};

using SixBitCodes = PackedCodes<6, QuantisedUnit::kWords>;

class Quantiser {
 public:
  /// A row of the matrix would make a spike of values that are all alike. These bits are far from
  /// every row.
  static constexpr std::uint32_t kNegated = 0xe1ea'24c4;
  /// It comes before the sums, which so cannot overflow. The way back then needs none.
  static constexpr float kShrink = 1.0F / kLossyUnitValues;
  /// Adding it leaves a whole number in a float's lowest bits.
  static constexpr float kRounder = 1 << 23;
  /// The inverse of a smaller one would overflow.
  static constexpr std::uint32_t kLeastScale = 0x80;

  constexpr explicit Quantiser(Codec codec) : zero_(codec == Codec::int8 ? 128 : 32) {}

  /// The code of zero.
  [[nodiscard]] constexpr std::int32_t zero() const { return zero_; }
  /// What takes a unit's largest magnitude to its scale.
  [[nodiscard]] constexpr float step() const { return zero_ == 128 ? 1.0F / 127 : 1.0F / 31; }
  static constexpr float sign(std::uint32_t i) { return (kNegated >> i & 1) != 0 ? -1.0F : 1.0F; }

  static constexpr UnitValues signs_times(float factor) {
    UnitValues factors{};
    for (std::uint32_t i = 0; i < kLossyUnitValues; ++i) factors.at[i] = sign(i) * factor;
    return factors;
  }

  /// Rounded up.
  static RISER_DEVICE std::uint32_t scale_for(float least) {
    const std::uint32_t scale = (as_bits(least) + 0xffff) >> 16;
    return scale > kLeastScale ? scale : +kLeastScale;
  }

  [[nodiscard]] RISER_DEVICE QuantisedUnit encode(UnitValues values) const {
    float zero_if_finite = 0;
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kLossyUnitValues; ++i)
      zero_if_finite = __builtin_fmaf(values.at[i], 0.0F, zero_if_finite);
    // Neither case changes the values in a branch, or a kernel would keep two copies of them.
    QuantisedUnit unrotated{};
    if (zero_if_finite != 0) unrotated = encode_unrotated(values);
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kLossyUnitValues; ++i) values.at[i] *= sign(i) * kShrink;
    hadamard(values.at);
    float largest = 0;
    RISER_UNROLL
    for (const float value : values.at) largest = __builtin_fmaxf(largest, __builtin_fabsf(value));
    QuantisedUnit unit{{}, scale_for(largest * step())};
    const float inverse = 1 / magnitude_of(unit.scale);
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kLossyUnitValues; ++i)
      unit.codes.at[i / 4] |= code_of(values.at[i], inverse) << i % 4 * 8;
    if (zero_if_finite != 0) unit = unrotated;
    return unit;
  }

  /// The rotation back is in whole numbers, so every rank gets the same bits. Sums start at +0.
  RISER_DEVICE void add(const QuantisedUnit& unit, float weight, UnitValues& sums) const {
    float scale = magnitude_of(unit.scale) * weight;
    if ((unit.scale & QuantisedUnit::kUnrotated) != 0) {
      add_unrotated(unit, scale, sums);
      scale = 0;
    }
    // One word holds two numbers, the upper of which lends to the lower.
    std::uint32_t pairs[kLossyUnitValues / 2];
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kLossyUnitValues / 2; ++i)
      pairs[i] = unit.codes.at[i / 2] >> i % 2 * 8 & 0x00ff'00ff;
    hadamard(pairs);
    pairs[0] -= kLossyUnitValues / 2 * 0x1'0001 * zero_;
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kLossyUnitValues / 2; ++i) {
      const std::int32_t lower = static_cast<std::int16_t>(pairs[i]);
      const std::int32_t upper = static_cast<std::int32_t>(pairs[i] + 0x8000) >> 16;
      const std::uint32_t first = i / 2 * 4 + i % 2;
      accumulate(sums.at[first], lower + upper, sign(first) * scale);
      accumulate(sums.at[first + 2], lower - upper, sign(first + 2) * scale);
    }
  }

  static RISER_DEVICE float magnitude_of(std::uint32_t scale) {
    return as_float((scale & ~QuantisedUnit::kUnrotated) << 16);
  }

 private:
  template <class Number, std::uint32_t Count>
  static RISER_DEVICE void hadamard(Number (&numbers)[Count]) {
    RISER_UNROLL
    for (std::uint32_t distance = 1; distance < Count; distance *= 2) {
      RISER_UNROLL
      for (std::uint32_t i = 0; i < Count; ++i) {
        if ((i & distance) != 0) continue;
        const Number first = numbers[i];
        numbers[i] = first + numbers[i | distance];
        numbers[i | distance] = first - numbers[i | distance];
      }
    }
  }

  static RISER_DEVICE void accumulate(float& sum, std::int32_t number, float scale) {
    sum = __builtin_fmaf(static_cast<float>(number), scale, sum);
  }

  [[nodiscard]] RISER_DEVICE std::uint32_t code_of(float value, float factor) const {
    return as_bits(__builtin_fmaf(value, factor, kRounder + static_cast<float>(zero_))) & 0xff;
  }

  // These two finish each value before the next, or a kernel would keep all comparisons at once.

  [[nodiscard]] RISER_DEVICE QuantisedUnit encode_unrotated(const UnitValues& values) const {
    RISER_MARK(aside);
    float largest = 0;
    RISER_UNROLL
    for (const float value : values.at) {
      const float magnitude = __builtin_fabsf(ccnuma::unhoisted(value));
      largest = ccnuma::unhoisted(
          __builtin_fmaxf(largest, magnitude < as_float(kFloatInfinity) ? magnitude : 0));
    }
    const auto outermost = static_cast<float>(zero_ - 1);
    QuantisedUnit unit{{}, scale_for(largest / (outermost - 1)) | QuantisedUnit::kUnrotated};
    const float inverse = 1 / magnitude_of(unit.scale);
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kLossyUnitValues; ++i) {
      const float number = ccnuma::unhoisted(values.at[i] * inverse);
      const float bounded = __builtin_fmaxf(-outermost, __builtin_fminf(number, outermost));
      unit.codes.at[i / 4] |= ccnuma::unhoisted(number != number ? 0 : code_of(bounded, 1))
                              << i % 4 * 8;
    }
    return unit;
  }

  RISER_DEVICE void add_unrotated(const QuantisedUnit& unit, float scale, UnitValues& sums) const {
    RISER_MARK(aside);
    const auto outermost = static_cast<float>(zero_ - 1);
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kLossyUnitValues; ++i) {
      const float number = ccnuma::unhoisted(
          static_cast<float>(unit.codes.at[i / 4] >> i % 4 * 8 & 0xff) - static_cast<float>(zero_));
      const float special = as_float(number < -outermost ? kFloatNan : kFloatInfinity);
      const float factor = __builtin_fabsf(number) < outermost ? scale : special;
      sums.at[i] = ccnuma::unhoisted(__builtin_fmaf(number, factor, sums.at[i]));
    }
  }

  std::int32_t zero_;
};

}  // namespace riser
