// Results that are only close to the true sums: those of realistic values, and lossy ones.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cli/perf/pattern.hpp"

namespace riser::perf {

struct Deviation {
  std::uint64_t wrong = 0;  ///< Elements.
  double error = 0;         ///< The relative RMS error.
};

/// The most that a sum or average should be off, as a relative RMS error.
double error_bound(DataType type, Codec codec, int ranks, int nodes);

class Estimate {
 public:
  /// Of the sum or average of every rank's input, for a type that has codecs.
  Estimate(DataType type, ReduceOp op, std::span<const Pattern> inputs);

  /// Every stretch of 1,024 elements is held to the bound, so that a misplaced chunk shows.
  [[nodiscard]] Deviation deviation_of(std::span<const std::byte> results,
                                       std::uint64_t first_element, double bound) const;

 private:
  DataType type_;
  std::vector<double> period_;
};

}  // namespace riser::perf
