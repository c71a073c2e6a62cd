// The definition of every reduction. Kernels run it, and SIMD code must match it bit for bit.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/vocabulary.hpp"

#ifdef __HIP__
#define RISER_ARITHMETIC __attribute__((host, device, always_inline)) inline
#else
#define RISER_ARITHMETIC inline
#endif

namespace riser {

/// A floating-point average scales each input by a power of two, sums, and divides by what remains.
/// Like NCCL's, it cannot overflow on the way; unlike it, the scaling is exact for normal numbers.
struct Reduction {
  float scale;
  float divisor;
  std::uint32_t ranks;
  DataType type;
  ReduceOp op;
};

constexpr Reduction make_reduction(DataType type, ReduceOp op, std::uint32_t ranks) {
  if (op != ReduceOp::avg) return {1, 1, ranks, type, op};
  std::uint32_t power = 1;
  while (power < ranks) power *= 2;
  const float scale = 1.0F / static_cast<float>(power);
  return {scale, scale * static_cast<float>(ranks), ranks, type, op};
}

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
    return __builtin_bit_cast(float, std::uint32_t{value.bits} << 16);
  }

  /// To nearest, ties to even. A NaN stays one, and becomes quiet.
  static RISER_ARITHMETIC BFloat16 narrow(float value) {
    const auto bits = __builtin_bit_cast(std::uint32_t, value);
    const std::uint32_t rounded =
        value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
    return {static_cast<std::uint16_t>(rounded >> 16)};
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
  static constexpr std::uint32_t kRebias = (127 - 15) << 23;
  static constexpr std::uint32_t kDroppedBits = 23 - 10;

  static float widen(Float16 value) {
    const std::uint32_t sign = (value.bits & 0x8000U) << 16;
    const std::uint32_t magnitude = value.bits & 0x7fffU;
    std::uint32_t bits = (magnitude << kDroppedBits) + kRebias;
    if (magnitude >= 0x7c00) bits += kRebias;  // Infinity or NaN.
    if (magnitude < 0x400) {
      bits = __builtin_bit_cast(std::uint32_t, static_cast<float>(magnitude) * 0x1p-24F);
    }
    return __builtin_bit_cast(float, sign | bits);
  }

  static Float16 narrow(float value) {
    const auto bits = __builtin_bit_cast(std::uint32_t, value);
    const std::uint32_t magnitude = bits & 0x7fffffff;
    const auto absolute = __builtin_bit_cast(float, magnitude);
    std::uint32_t result =
        (magnitude - kRebias + 0xfff + (magnitude >> kDroppedBits & 1)) >> kDroppedBits;
    // Floats from 0.5 to 1 are spaced as the subnormals are, so this addition does the rounding.
    if (absolute < 0x1p-14F) result = __builtin_bit_cast(std::uint32_t, absolute + 0.5F) & 0x7ff;
    if (absolute >= 65520.0F) result = 0x7c00;
    if (value != value) result = 0x7e00 | (magnitude >> kDroppedBits & 0x3ff);
    return {static_cast<std::uint16_t>((bits >> 16 & 0x8000) | result)};
  }
#endif
};

/// A step widens its sources, combines them in order, finishes if it is the last, and narrows once.
template <class T, ReduceOp Op>
struct Arithmetic : Element<T> {
  using Stored = T;
  using Wide = typename Element<T>::Wide;

  static constexpr ReduceOp op = Op;
  static constexpr bool averages = Op == ReduceOp::avg;
  static constexpr bool scales = averages && std::is_floating_point_v<Wide>;

  /// For a rank's own input. It rounds, so that the rank uses the very value that its peers get.
  static RISER_ARITHMETIC T scale(T value, const Reduction& reduction) {
    return Element<T>::narrow(Element<T>::widen(value) * static_cast<Wide>(reduction.scale));
  }

  /// Integers wrap. As with fmin and fmax, a NaN loses to a number.
  static RISER_ARITHMETIC Wide combine(Wide left, Wide right) {
    if constexpr (Op == ReduceOp::min) {
      return right < left || left != left ? right : left;
    } else if constexpr (Op == ReduceOp::max) {
      return right > left || left != left ? right : left;
    } else if constexpr (Op == ReduceOp::prod) {
      return static_cast<Wide>(wrapping(left) * wrapping(right));
    } else {
      return static_cast<Wide>(wrapping(left) + wrapping(right));
    }
  }

  /// For averages. Integers round towards zero.
  static RISER_ARITHMETIC Wide finish(Wide sum, const Reduction& reduction) {
    if constexpr (scales) {
      return sum / static_cast<Wide>(reduction.divisor);
    } else {
      return static_cast<Wide>(sum / static_cast<decltype(+sum)>(reduction.ranks));
    }
  }

 private:
  static RISER_ARITHMETIC auto wrapping(Wide value) {
    if constexpr (std::is_integral_v<Wide>) {
      return static_cast<std::make_unsigned_t<Wide>>(value);
    } else {
      return value;
    }
  }
};

namespace detail {

template <class T, class Visitor>
RISER_ARITHMETIC void visit_op(ReduceOp op, Visitor& visit) {
  switch (op) {
    case ReduceOp::sum:
      return visit(Arithmetic<T, ReduceOp::sum>{});
    case ReduceOp::prod:
      return visit(Arithmetic<T, ReduceOp::prod>{});
    case ReduceOp::max:
      return visit(Arithmetic<T, ReduceOp::max>{});
    case ReduceOp::min:
      return visit(Arithmetic<T, ReduceOp::min>{});
    case ReduceOp::avg:
      return visit(Arithmetic<T, ReduceOp::avg>{});
  }
}

/// A sum or product has the same bits whether or not it is signed, so one copy serves both.
template <class Signed, class Visitor>
RISER_ARITHMETIC void visit_integer(bool is_signed, ReduceOp op, Visitor& visit) {
  if (is_signed && op == ReduceOp::max) return visit(Arithmetic<Signed, ReduceOp::max>{});
  if (is_signed && op == ReduceOp::min) return visit(Arithmetic<Signed, ReduceOp::min>{});
  if (is_signed && op == ReduceOp::avg) return visit(Arithmetic<Signed, ReduceOp::avg>{});
  visit_op<std::make_unsigned_t<Signed>>(op, visit);
}

}  // namespace detail

/// Calls `visit` with the Arithmetic for a type and an operation.
template <class Visitor>
RISER_ARITHMETIC void visit_arithmetic(DataType type, ReduceOp op, Visitor visit) {
  switch (type) {
    case DataType::int8:
    case DataType::uint8:
      return detail::visit_integer<std::int8_t>(type == DataType::int8, op, visit);
    case DataType::int32:
    case DataType::uint32:
      return detail::visit_integer<std::int32_t>(type == DataType::int32, op, visit);
    case DataType::int64:
    case DataType::uint64:
      return detail::visit_integer<std::int64_t>(type == DataType::int64, op, visit);
    case DataType::float16:
      return detail::visit_op<Float16>(op, visit);
    case DataType::bfloat16:
      return detail::visit_op<BFloat16>(op, visit);
    case DataType::float32:
      return detail::visit_op<float>(op, visit);
    case DataType::float64:
      return detail::visit_op<double>(op, visit);
  }
}

}  // namespace riser
