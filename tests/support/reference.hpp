// What the collectives should give, worked out without any of the library's code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "rccl/rccl.h"

namespace riser::test {

using Bytes = std::vector<std::byte>;

std::size_t size_of(ncclDataType_t type);
bool is_float(ncclDataType_t type);

/// For the floating-point types. Encoding rounds to nearest, ties to even, and saturates 8-bit
/// floats.
std::uint64_t encode(ncclDataType_t type, double value);
double decode(ncclDataType_t type, std::uint64_t bits);

/// Seeded inputs. Integers span their whole range. Floats are chosen so that no sum or product of
/// up to 16 ranks rounds, and so every order of reduction has one right answer.
struct Data {
  ncclDataType_t type;
  ncclRedOp_t op;
  std::size_t count;
  std::uint64_t seed;
  bool premultiplied = false;  ///< For a sum.

  [[nodiscard]] Bytes input(int rank) const;
  [[nodiscard]] std::uint64_t factor(int rank) const;
  [[nodiscard]] Data biases() const { return {type, op, count, seed + 1}; }
  /// With `biased_rank`, combined with that rank's input from biases().
  [[nodiscard]] Bytes reduced(int ranks, std::optional<int> biased_rank = {}) const;
};

}  // namespace riser::test
