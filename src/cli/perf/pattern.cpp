#include "cli/perf/pattern.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "exec/arithmetic.hpp"

namespace riser::perf {
namespace {

bool is_float8(DataType type) {
  return type == DataType::float8_e4m3 || type == DataType::float8_e5m2;
}

/// The type holds every whole number up to this.
int largest(DataType type) { return is_float8(type) ? 8 : 127; }

int input_value(DataType type, ReduceOp op, int rank, int ranks, std::size_t index) {
  const auto noise = static_cast<int>((index * kMaxRanks + rank + 1) * 0x9e37'79b9'7f4a'7c15 >> 40);
  if (op == ReduceOp::min || op == ReduceOp::max) return noise % largest(type);
  // Only a few ranks, different ones for each element, may give more than the identity.
  const auto turn = static_cast<int>((index + rank) % ranks);
  if (op == ReduceOp::prod) return turn < 6 ? 1 + noise % 2 : 1;
  if (turn >= largest(type)) return 0;
  // An 8-bit float has so few values that it needs both signs to tell elements apart.
  const int sign = is_float8(type) && (noise & 0x100) != 0 ? -1 : 1;
  return sign * (1 + noise % std::max(1, largest(type) / ranks));
}

int combine(ReduceOp op, int left, int right) {
  if (op == ReduceOp::min) return std::min(left, right);
  if (op == ReduceOp::max) return std::max(left, right);
  return op == ReduceOp::prod ? left * right : left + right;
}

}  // namespace

template <class ValueAt>
Pattern::Pattern(DataType type, int divisor, ValueAt value_at)
    : element_bytes_(element_bytes(type)), period_(kPeriod * element_bytes_) {
  visit_arithmetic(type, ReduceOp::sum, [&]<class A>(A) {
    using Wide = typename A::Wide;
    for (std::size_t i = 0; i < kPeriod; ++i) {
      const auto value = value_at(i);
      const auto element = A::narrow(static_cast<Wide>(static_cast<double>(value) / divisor));
      std::memcpy(&period_[i * sizeof element], &element, sizeof element);
    }
  });
}

Pattern Pattern::input(DataType type, ReduceOp op, int rank, int ranks) {
  return {type, 1, [&](std::size_t index) { return input_value(type, op, rank, ranks, index); }};
}

Pattern Pattern::reduced(DataType type, ReduceOp op, int ranks) {
  return {type, op == ReduceOp::avg ? ranks : 1, [&](std::size_t index) {
            int result = input_value(type, op, 0, ranks, index);
            for (int rank = 1; rank < ranks; ++rank)
              result = combine(op, result, input_value(type, op, rank, ranks, index));
            return result;
          }};
}

Pattern Pattern::realistic(DataType type, int rank) {
  constexpr std::size_t kOutlierDistance = 101;
  std::mt19937 random(rank);
  std::student_t_distribution<double> value(5);
  return {type, 1, [&](std::size_t index) {
            return value(random) * (index % kOutlierDistance == 0 ? 8 : 1);
          }};
}

Pattern Pattern::from_element(std::uint64_t index) const {
  Pattern rest = *this;
  std::ranges::rotate(rest.period_, rest.period_.begin() + static_cast<std::ptrdiff_t>(
                                                               index % kPeriod * element_bytes_));
  return rest;
}

void Pattern::fill(std::span<std::byte> buffer) const {
  for (std::size_t at = 0; at < buffer.size(); at += period_.size()) {
    std::memcpy(&buffer[at], period_.data(), std::min(period_.size(), buffer.size() - at));
  }
}

std::uint64_t Pattern::count_wrong(std::span<const std::byte> buffer) const {
  std::uint64_t wrong = 0;
  for (std::size_t at = 0; at < buffer.size(); at += period_.size()) {
    const std::size_t bytes = std::min(period_.size(), buffer.size() - at);
    if (std::memcmp(&buffer[at], period_.data(), bytes) == 0) continue;
    for (std::size_t i = 0; i < bytes; i += element_bytes_) {
      wrong += std::memcmp(&buffer[at + i], &period_[i], element_bytes_) != 0 ? 1 : 0;
    }
  }
  return wrong;
}

}  // namespace riser::perf
