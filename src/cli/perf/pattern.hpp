// Values that repeat with a period, to fill buffers with and to check them against.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/vocabulary.hpp"

namespace riser::perf {

class Pattern {
 public:
  /// A prime, so that a chunk in the wrong place never looks right.
  static constexpr std::size_t kPeriod = 8191;

  /// Results of these are exact in every type and every order, so that no tolerance is needed.
  static Pattern input(DataType type, ReduceOp op, int rank, int ranks);
  static Pattern reduced(DataType type, ReduceOp op, int ranks);
  /// Like a model's activations: heavy tails, and a few channels eight times the rest.
  static Pattern realistic(DataType type, int rank);

  [[nodiscard]] std::span<const std::byte> period() const { return period_; }
  [[nodiscard]] Pattern from_element(std::uint64_t index) const;

  void fill(std::span<std::byte> buffer) const;
  /// In elements.
  [[nodiscard]] std::uint64_t count_wrong(std::span<const std::byte> buffer) const;

 private:
  template <class ValueAt>
  Pattern(DataType type, int divisor, ValueAt value_at);

  std::size_t element_bytes_;
  std::vector<std::byte> period_;
};

}  // namespace riser::perf
