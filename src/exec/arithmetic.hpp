// The definition of every reduction. Kernels run it, and SIMD code must match it bit for bit.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/vocabulary.hpp"
#include "exec/element.hpp"

namespace riser {

/// A floating-point average scales each input by a power of two, sums, and divides by what remains.
/// Like NCCL's, it cannot overflow on the way; unlike it, the scaling is exact for normal numbers.
/// With a divisor of one, that also serves a premultiplied sum.
///
/// On a card, the types of has_weighted_sum() take `sum` for their averages too, where the plan
/// allows. The factor and the divisor then hold Weights.
struct Reduction {
  std::uint64_t factor;  ///< The bits of an element.
  float divisor;
  std::uint16_t ranks;
  DataType type;
  ReduceOp op;

  /// Whether a step with one source may still change the bytes.
  [[nodiscard]] constexpr bool rescales() const { return op >= ReduceOp::avg; }
};

constexpr bool has_weighted_sum(DataType type) {
  return type == DataType::float16 || type == DataType::bfloat16 || type == DataType::float32;
}

/// What makes a sum an average, at no cost for an input and two instructions for a result.
struct Weights {
  float input;  ///< A power of two.
  /// Their sum is what remains to multiply by, to 47 bits. Unless it is one, both are positive.
  float low, high;

  static RISER_ARITHMETIC Weights of(const Reduction& reduction) {
    return {as_float(static_cast<std::uint32_t>(reduction.factor)),
            as_float(static_cast<std::uint32_t>(reduction.factor >> 32)), reduction.divisor};
  }

  RISER_ARITHMETIC void store_in(Reduction& reduction) const {
    reduction.factor = as_bits(input) | std::uint64_t{as_bits(low)} << 32;
    reduction.divisor = high;
  }

  [[nodiscard]] RISER_ARITHMETIC bool divides() const { return as_bits(low) != 0; }
  /// The bits of a division, but that the last may differ in a result below 2^-117.
  [[nodiscard]] RISER_ARITHMETIC float finish(float sum) const {
    return __builtin_fmaf(sum, high, sum * low);
  }
};

/// A step widens its sources, combines them in order, finishes if it is the last, and narrows once.
template <class T, ReduceOp Op>
struct Arithmetic : Element<T> {
  using Stored = T;
  using Wide = typename Element<T>::Wide;

  static constexpr ReduceOp op = Op;
  static constexpr bool averages = Op == ReduceOp::avg;
  static constexpr bool scales = Op == kPreMulSum || (averages && std::is_floating_point_v<Wide>);

  static RISER_ARITHMETIC Wide factor(const Reduction& reduction) {
    // Read in several widths, the member itself would not stay in a register.
    const std::uint64_t bits = reduction.factor;
    T element;
    __builtin_memcpy(&element, &bits, sizeof element);
    return Element<T>::widen(element);
  }

  /// For a rank's own input. It rounds, so that the rank uses the very value that its peers get.
  static RISER_ARITHMETIC T scale(T value, const Reduction& reduction) {
    return Element<T>::narrow(
        static_cast<Wide>(wrapping(Element<T>::widen(value)) * wrapping(factor(reduction))));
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

  /// One instruction, as a plain sum is, and with a weight of one the same bits. A sum starts at
  /// -0.
  static RISER_ARITHMETIC float add(float sum, T value, float weight) {
    return __builtin_fmaf(Element<T>::widen(value), weight, sum);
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

/// Calls `visit` with a value of the element type.
template <class Visitor>
RISER_ARITHMETIC void visit_type(DataType type, Visitor visit) {
  switch (type) {
    case DataType::int8:
      return visit(std::int8_t{});
    case DataType::uint8:
      return visit(std::uint8_t{});
    case DataType::int32:
      return visit(std::int32_t{});
    case DataType::uint32:
      return visit(std::uint32_t{});
    case DataType::int64:
      return visit(std::int64_t{});
    case DataType::uint64:
      return visit(std::uint64_t{});
    case DataType::float16:
      return visit(Float16{});
    case DataType::float32:
      return visit(float{});
    case DataType::float64:
      return visit(double{});
    case DataType::bfloat16:
      return visit(BFloat16{});
    case DataType::float8_e4m3:
      return visit(Float8E4M3{});
    case DataType::float8_e5m2:
      return visit(Float8E5M2{});
  }
}

/// Calls `visit` with the Arithmetic for a type and an operation.
template <class Visitor>
void visit_arithmetic(DataType type, ReduceOp op, Visitor visit) {
  visit_type(type, [&]<class T>(T) {
    if (op == ReduceOp::max) return visit(Arithmetic<T, ReduceOp::max>{});
    if (op == ReduceOp::min) return visit(Arithmetic<T, ReduceOp::min>{});
    if (op == ReduceOp::avg) return visit(Arithmetic<T, ReduceOp::avg>{});
    // A sum or product has the same bits whether or not it is signed, so one copy serves both.
    using Signless = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                                 std::type_identity<T>>::type;
    if constexpr (std::is_integral_v<T>) {
      if (op == kPreMulSum) return visit(Arithmetic<Signless, kPreMulSum>{});
    }
    if (op == ReduceOp::prod) return visit(Arithmetic<Signless, ReduceOp::prod>{});
    return visit(Arithmetic<Signless, ReduceOp::sum>{});
  });
}

}  // namespace riser
