#include "api/torch/reduction.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>

#include "base/error.hpp"
#include "exec/host/reduce.hpp"

namespace riser::pytorch {
namespace {

using Kind = ElementType::Kind;
using Op = Reducer::Op;

void combine_bits(Op op, std::span<std::byte> result, const std::byte* more) {
  const auto apply = [&](auto combine) {
    std::transform(result.begin(), result.end(), more, result.begin(), combine);
  };
  if (op == Op::band) return apply(std::bit_and());
  return op == Op::bor ? apply(std::bit_or()) : apply(std::bit_xor());
}

void fold_natively(std::span<std::byte> first, std::size_t count, DataType type, ReduceOp op) {
  constexpr std::size_t kPieceBytes = 64 << 10;
  const ReduceLoop loop = simd_targets().front().loop_for(type, op);
  for (std::size_t at = 0; at < first.size(); at += kPieceBytes) {
    std::byte* piece = first.data() + at;
    for (std::size_t block = 1; block < count; ++block) {
      loop({.operands = {{piece, piece + block * first.size()}, {piece}},
            .bytes = static_cast<std::uint32_t>(std::min(kPieceBytes, first.size() - at)),
            .source_count = 2,
            .target_count = 1,
            .input_source = 0,
            .finishes = false,
            .streams_last_target = false},
           {});
    }
  }
}

}  // namespace

std::optional<ReduceOp> native_op(Op op, const ElementType& element) {
  const Kind kind = element.kind;
  const bool integer = kind == Kind::integer || kind == Kind::integer16;
  const bool real = integer || kind == Kind::floating;
  if (kind == Kind::boolean) {
    if (op == Op::sum || op == Op::max || op == Op::bor) return ReduceOp::max;
    if (op == Op::product || op == Op::min || op == Op::band) return ReduceOp::min;
    if (op == Op::bxor) return std::nullopt;
  } else if (op == Op::band || op == Op::bor || op == Op::bxor) {
    if (integer) return std::nullopt;
  } else if (op == Op::premul_sum) {
    if (kind == Kind::floating || kind == Kind::complex) return ReduceOp::sum;
  } else if (op == Op::sum || op == Op::avg) {
    if (real || kind == Kind::complex) return op == Op::sum ? ReduceOp::sum : ReduceOp::avg;
  } else if (real) {
    return op == Op::product ? ReduceOp::prod : op == Op::min ? ReduceOp::min : ReduceOp::max;
  }
  constexpr std::array kNames{"SUM",  "AVG", "PRODUCT", "MIN",       "MAX",
                              "BAND", "BOR", "BXOR",    "PREMUL_SUM"};
  fail(ErrorCode::invalid_argument, "ReduceOp.{} cannot reduce tensors of type {}",
       kNames.at(static_cast<std::size_t>(op)), element.name);
}

void fold(const Tensor& first, std::size_t count, Op op) {
  const std::span result(first.data, first.bytes());
  const std::optional<ReduceOp> native = native_op(op == Op::avg ? Op::sum : op, first.element);
  if (!native) {
    for (std::size_t block = 1; block < count; ++block)
      combine_bits(op, result, first.data + block * result.size());
  } else if (first.element.kind == Kind::integer16) {
    const Widening widening(first.element, *native);
    std::vector<std::byte> wide(2 * count * result.size());
    widening.widen(first.data, wide.data(), count * first.count);
    fold_natively({wide.data(), 2 * result.size()}, count, widening.type(), *native);
    widening.narrow(wide.data(), first.data, first.count);
  } else {
    fold_natively(result, count, first.element.part, *native);
  }
}

void Widening::widen(const std::byte* narrow, std::byte* wide, std::uint64_t count) const {
  const int shift = shift_;
  for (std::uint64_t index = 0; index < count; ++index) {
    std::uint16_t given = 0;
    std::memcpy(&given, narrow + index * sizeof(given), sizeof(given));
    const std::uint32_t value = std::uint32_t{given} << shift;
    std::memcpy(wide + index * sizeof(value), &value, sizeof(value));
  }
}

void Widening::narrow(const std::byte* wide, std::byte* narrow, std::uint64_t count) const {
  const int shift = shift_;
  // An average leaves a fraction in the low half, which must go towards zero.
  const std::uint32_t rounding = is_signed_ ? (1U << shift) - 1 : 0;
  for (std::uint64_t index = 0; index < count; ++index) {
    std::uint32_t given = 0;
    std::memcpy(&given, wide + index * sizeof(given), sizeof(given));
    if (static_cast<std::int32_t>(given) < 0) given += rounding;
    const auto value = static_cast<std::uint16_t>(given >> shift);
    std::memcpy(narrow + index * sizeof(value), &value, sizeof(value));
  }
}

}  // namespace riser::pytorch
