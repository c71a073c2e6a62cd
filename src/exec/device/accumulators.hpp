// What a thread keeps between loading a step's sources and storing its result.
#pragma once

#include <cstdint>
#include <type_traits>

#include "exec/job.hpp"
#include "riser/device.hpp"
#include "transports/ccnuma/compiler_hints.hpp"

namespace riser::kernel {

using ccnuma::unhoisted;
using ccnuma::unrolled;

struct Move {
  const Operands& operands;
  std::uint32_t first;  ///< Where the step's sources start among those, and its targets.
  const BoundStep& step;
  Reduction reduction;
  std::uint32_t thread;
};

/// Bytes that pass through unchanged.
template <class Bits>
class Copy {
 public:
  RISER_DEVICE void take(const Move& /*move*/, std::uint32_t /*source*/, Bits bits) {
    bits_ = bits;
  }
  [[nodiscard]] RISER_DEVICE Bits result(const Move& /*move*/) const { return bits_; }

 private:
  Bits bits_{};
};

/// The sums and averages of the types that matter most, without a branch on any element.
template <class T, class Bits>
class Sum {
 public:
  RISER_DEVICE Sum() {
    RISER_UNROLL
    for (float& sum : sums_) sum = -0.0F;
  }

  RISER_DEVICE void add(Bits bits, float weight) {
    const auto elements = __builtin_bit_cast(Elements, bits);
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kCount; ++i)
      sums_[i] = Arithmetic<T, ReduceOp::sum>::add(sums_[i], elements.at[i], weight);
  }

  [[nodiscard]] RISER_DEVICE Bits rounded() const {
    Elements elements;
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kCount; ++i) elements.at[i] = Element<T>::narrow(sums_[i]);
    return __builtin_bit_cast(Bits, elements);
  }

  RISER_DEVICE void take(const Move& move, std::uint32_t source, Bits bits) {
    add(bits, (move.step.inputs >> source & 1) != 0 ? Weights::of(move.reduction).input : 1.0F);
  }

  [[nodiscard]] RISER_DEVICE Bits result(const Move& move) {
    if (const Weights weights = Weights::of(move.reduction);
        move.step.finishes && weights.divides()) {
      RISER_MARK(aside);
      RISER_UNROLL
      for (float& sum : sums_) sum = weights.finish(sum);
    }
    return rounded();
  }

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): Bits may be one element.
  static constexpr std::uint32_t kCount = sizeof(Bits) / sizeof(T);

  struct Elements {
    T at[kCount];
  };

  float sums_[kCount];
};

/// Any other reduction of as many elements as `Bits` holds. Only the element type is
/// compiled in: a branch on the operation is uniform, and costs nothing beside a load.
template <class T, class Bits>
class Accumulator {
 public:
  RISER_DEVICE void take(const Move& move, std::uint32_t source, Bits bits) {
    if constexpr (kPieces > 1) bits = unhoisted(bits);
    const auto block = __builtin_bit_cast(Block, bits);
    unrolled<kPieces>([&](std::uint32_t piece) RISER_INLINE {
      sums_[piece] = combined(move, source, sums_[piece], block.pieces[piece]);
      if constexpr (kPieces > 1) sums_[piece] = ccnuma::copied(sums_[piece]);
    });
  }

  [[nodiscard]] RISER_DEVICE Bits result(const Move& move) const {
    Block block;
    unrolled<kPieces>([&](std::uint32_t piece) RISER_INLINE {
      Piece<Wide> sums = sums_[piece];
      if (move.reduction.op == ReduceOp::avg && move.step.finishes && !divides_by_one(move)) {
        RISER_UNROLL
        for (Wide& sum : sums.at) sum = Arithmetic<T, ReduceOp::avg>::finish(sum, move.reduction);
      }
      RISER_UNROLL
      for (std::uint32_t i = 0; i < kPieceCount; ++i)
        block.pieces[piece].at[i] = Element<T>::narrow(sums.at[i]);
      if constexpr (kPieces > 1) block.pieces[piece] = ccnuma::copied(block.pieces[piece]);
    });
    return __builtin_bit_cast(Bits, block);
  }

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): Bits may be one element.
  static constexpr std::uint32_t kCount = sizeof(Bits) / sizeof(T);
  /// A branch keeps both the old and the new sums in registers, so it covers only so many.
  static constexpr std::uint32_t kPieceCount = kCount < 4 ? kCount : 4;
  static constexpr std::uint32_t kPieces = kCount / kPieceCount;
  using Wide = typename Element<T>::Wide;
  using Scaling = Arithmetic<T, std::is_floating_point_v<Wide> ? ReduceOp::avg : kPreMulSum>;

  template <class Value>
  struct Piece {
    Value at[kPieceCount];
  };

  struct Block {
    Piece<T> pieces[kPieces];
  };

  static RISER_DEVICE bool divides_by_one(const Move& move) {
    return std::is_floating_point_v<Wide> && move.reduction.divisor == 1;
  }

  static RISER_DEVICE Piece<Wide> combined(const Move& move, std::uint32_t source, Piece<Wide> sums,
                                           Piece<T> elements) {
    const ReduceOp op = move.reduction.op;
    if (op == Scaling::op && source == move.step.input_source) {
      RISER_UNROLL
      for (T& element : elements.at) element = Scaling::scale(element, move.reduction);
    }
    Piece<Wide> values;
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kPieceCount; ++i)
      values.at[i] = Element<T>::widen(elements.at[i]);

    if (source == 0) return values;
    if (op == ReduceOp::prod) return combine<ReduceOp::prod>(sums, values);
    if (op == ReduceOp::max) return combine<ReduceOp::max>(sums, values);
    if (op == ReduceOp::min) return combine<ReduceOp::min>(sums, values);
    return combine<ReduceOp::sum>(sums, values);
  }

  template <ReduceOp Op>
  static RISER_DEVICE Piece<Wide> combine(Piece<Wide> sums, Piece<Wide> values) {
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kPieceCount; ++i)
      sums.at[i] = Arithmetic<T, Op>::combine(sums.at[i], values.at[i]);
    return sums;
  }

  Piece<Wide> sums_[kPieces]{};
};

/// Names an accumulator for any width of access.
template <class T, template <class, class> class Kind>
struct Reducer {
  using Element = T;
  template <class Bits>
  using Of = Kind<T, Bits>;
  /// Whether its speed is worth more code.
  static constexpr bool is_hot = !std::is_same_v<Of<T>, Accumulator<T, T>>;
};

template <class /*T*/, class Bits>
using CopyOf = Copy<Bits>;

/// Calls `visit` with the step's Reducer.
template <class Visit>
RISER_DEVICE void visit_reducer(const Move& move, Visit visit) {
  const DataType type = move.reduction.type;
  if (move.step.only_copies(move.reduction)) return visit(Reducer<std::uint8_t, CopyOf>{});
  if (move.reduction.op == ReduceOp::sum && has_weighted_sum(type)) {
    if (type == DataType::float16) return visit(Reducer<Float16, Sum>{});
    if (type == DataType::bfloat16) return visit(Reducer<BFloat16, Sum>{});
    return visit(Reducer<float, Sum>{});
  }
  visit_type(type, [&]<class T>(T) RISER_INLINE { visit(Reducer<T, Accumulator>{}); });
}

}  // namespace riser::kernel
