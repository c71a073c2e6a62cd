// How each element type is stored, widened and rounded. Usable in kernels.
#pragma once

#include <cstdint>

#include "riser/types.hpp"

#ifdef __HIP__
#define RISER_ARITHMETIC __attribute__((host, device, always_inline)) inline
#else
#define RISER_ARITHMETIC inline
#endif

namespace riser {

RISER_ARITHMETIC float as_float(std::uint32_t bits) { return __builtin_bit_cast(float, bits); }
RISER_ARITHMETIC std::uint32_t as_bits(float value) {
  return __builtin_bit_cast(std::uint32_t, value);
}

inline constexpr std::uint32_t kFloatInfinity = 0x7f80'0000;
inline constexpr std::uint32_t kFloatNan = 0x7fc0'0000;

/// The finite magnitudes of a format with fewer bits than float in both fields, in software. Both
/// sides of each choice are computed first, or a kernel would branch on every element.
template <std::uint32_t ExponentBits, std::uint32_t FractionBits>
struct Minifloat {
  static constexpr std::uint32_t kBias = (1U << (ExponentBits - 1)) - 1;
  static constexpr std::uint32_t kRebias = (127 - kBias) << 23;
  static constexpr std::uint32_t kDroppedBits = 23 - FractionBits;
  static constexpr std::uint32_t kSmallestNormal = kRebias + (1U << 23);
  /// From this float up, floats are spaced as the format's subnormals are.
  static constexpr std::uint32_t kSubnormalBase = kSmallestNormal + (kDroppedBits << 23);

  static RISER_ARITHMETIC std::uint32_t widen(std::uint32_t magnitude) {
    const std::uint32_t subnormal =
        as_bits(as_float(kSubnormalBase + magnitude) - as_float(kSubnormalBase));
    const std::uint32_t normal = (magnitude << kDroppedBits) + kRebias;
    return magnitude >> FractionBits == 0 ? subnormal : normal;
  }

  /// To nearest, ties to even. The result may lie beyond the format's range.
  static RISER_ARITHMETIC std::uint32_t round(std::uint32_t magnitude) {
    constexpr std::uint32_t kBelowHalf = (1U << (kDroppedBits - 1)) - 1;
    const std::uint32_t normal =
        (magnitude - kRebias + kBelowHalf + (magnitude >> kDroppedBits & 1)) >> kDroppedBits;
    const std::uint32_t subnormal =
        as_bits(as_float(magnitude) + as_float(kSubnormalBase)) - kSubnormalBase;
    return magnitude < kSmallestNormal ? subnormal : normal;
  }
};

/// How an element is stored, and the type in which a step computes on it.
template <class T>
struct Element {
  using Wide = T;
  static RISER_ARITHMETIC Wide widen(T value) { return value; }
  static RISER_ARITHMETIC T narrow(Wide value) { return value; }
};

template <>
struct Element<BFloat16> {
  using Wide = float;

  static RISER_ARITHMETIC float widen(BFloat16 value) {
    return as_float(std::uint32_t{value.bits} << 16);
  }

  /// To nearest, ties to even. A NaN stays one, and becomes quiet.
  static RISER_ARITHMETIC BFloat16 narrow(float value) {
    const std::uint32_t bits = as_bits(value);
    const std::uint32_t quiet = bits | 0x400000;
    const std::uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    return {static_cast<std::uint16_t>((value != value ? quiet : rounded) >> 16)};
  }
};

template <>
struct Element<Float16> {
  using Wide = float;

#ifdef __HIP__
  static RISER_ARITHMETIC float widen(Float16 value) { return __builtin_bit_cast(_Float16, value); }
  static RISER_ARITHMETIC Float16 narrow(float value) {
#ifdef __HIP_DEVICE_COMPILE__
    // Keeps a multiplication from merging into v_fma_mixlo_f16, whose added +0 loses the sign of
    // -0.
    asm("" : "+v"(value));
#endif
    return __builtin_bit_cast(Float16, static_cast<_Float16>(value));
  }
#else
  // Not every host compiler has _Float16, and those that do call a slow library function.
  using Format = Minifloat<5, 10>;

  static float widen(Float16 value) {
    const std::uint32_t magnitude = value.bits & 0x7fffU;
    const std::uint32_t beyond = magnitude >= 0x7c00 ? Format::kRebias : 0;  // Infinity or NaN.
    return as_float((value.bits & 0x8000U) << 16 | (Format::widen(magnitude) + beyond));
  }

  static Float16 narrow(float value) {
    const std::uint32_t magnitude = as_bits(value) & 0x7fffffff;
    std::uint32_t result = Format::round(magnitude);
    if (result > 0x7c00) result = 0x7c00;
    if (value != value) result = 0x7e00 | (magnitude >> Format::kDroppedBits & 0x3ff);
    return {static_cast<std::uint16_t>((as_bits(value) >> 16 & 0x8000) | result)};
  }
#endif
};

/// The codes above `Largest` are NaN, but for an infinity that may come first. As in NCCL, a finite
/// result that is too large saturates.
template <class T, class Format, std::uint32_t Largest, bool HasInfinity>
struct Float8Element {
  using Wide = float;

  static RISER_ARITHMETIC T narrow(float value) {
    const std::uint32_t magnitude = as_bits(value) & 0x7fffffff;
    std::uint32_t result = Format::round(magnitude);
    result = result > Largest ? Largest : result;
    result = HasInfinity && magnitude == kFloatInfinity ? Largest + 1 : result;
    result = magnitude > kFloatInfinity ? 0x7f : result;
    return {static_cast<std::uint8_t>((as_bits(value) >> 24 & 0x80) | result)};
  }
};

template <>
struct Element<Float8E4M3> : Float8Element<Float8E4M3, Minifloat<4, 3>, 0x7e, false> {
  static RISER_ARITHMETIC float widen(Float8E4M3 value) {
    const std::uint32_t magnitude = value.bits & 0x7fU;
    const std::uint32_t finite = Minifloat<4, 3>::widen(magnitude);
    return as_float((value.bits & 0x80U) << 24 | (magnitude == 0x7f ? kFloatNan : finite));
  }
};

template <>
struct Element<Float8E5M2> : Float8Element<Float8E5M2, Minifloat<5, 2>, 0x7b, true> {
  /// One instruction on a card, which leaves the general kernel some registers.
  static RISER_ARITHMETIC float widen(Float8E5M2 value) {
    return Element<Float16>::widen({static_cast<std::uint16_t>(value.bits << 8)});
  }
};

}  // namespace riser
