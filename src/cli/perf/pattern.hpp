// Inputs whose results are exact in every type and every order, so that no tolerance is needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/vocabulary.hpp"

namespace riser::perf {

class Pattern {
 public:
  static Pattern input(DataType type, ReduceOp op, int rank, int ranks);
  static Pattern reduced(DataType type, ReduceOp op, int ranks);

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
