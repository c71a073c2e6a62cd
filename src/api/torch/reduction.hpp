// PyTorch's reductions: which of them the executors have, and the arithmetic for the rest.
#pragma once

#include <optional>

#include "api/torch/tensor.hpp"

namespace riser::pytorch {

struct Reducer {
  /// Numbered as c10d::ReduceOp.
  enum class Op : std::uint8_t { sum, avg, product, min, max, band, bor, bxor, premul_sum };

  Op op = Op::sum;
  std::uint64_t factor_bits = 0;  ///< For premul_sum, in the elements' real type.
};

/// Nothing for a bitwise operation, which the executors lack. It fails if the type has no such
/// operation.
std::optional<ReduceOp> native_op(Reducer::Op op, const ElementType& element);

/// Reduces `count` adjacent blocks into the first. An average or a premultiplied sum only adds.
void fold(const Tensor& first, std::size_t count, Reducer::Op op);

/// Lets the executors reduce 16-bit integers as 32-bit ones. Each takes the high half, where a sum
/// wraps and compares as it would in 16 bits. The factors of a product take the low half.
class Widening {
 public:
  Widening(const ElementType& element, ReduceOp op)
      : is_signed_(element.content == Content::int16), shift_(op == ReduceOp::prod ? 0 : 16) {}

  [[nodiscard]] DataType type() const { return is_signed_ ? DataType::int32 : DataType::uint32; }
  void widen(const std::byte* narrow, std::byte* wide, std::uint64_t count) const;
  void narrow(const std::byte* wide, std::byte* narrow, std::uint64_t count) const;

 private:
  bool is_signed_;
  int shift_;
};

}  // namespace riser::pytorch
