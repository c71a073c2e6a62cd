#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "exec/program.hpp"

namespace riser {
namespace {

TEST(Weights, GiveTheBitsOfADivisionForEveryCountOfRanks) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  std::mt19937 random(1);
  for (int ranks = 1; ranks <= kMaxRanks; ++ranks) {
    const Reduction average = make_reduction(DataType::float32, ReduceOp::avg, ranks);
    const Weights weights = Weights::of(as_weighted_sum(average));
    ASSERT_EQ(weights.divides(), !std::has_single_bit(static_cast<unsigned>(ranks)));
    ASSERT_EQ(as_bits(weights.input), average.factor);
    if (!weights.divides()) continue;
    const auto expect_division = [&](float sum) {
      ASSERT_EQ(as_bits(weights.finish(sum)), as_bits(sum / average.divisor))
          << sum << ' ' << ranks;
    };
    for (const float sum : {0.0F, -0.0F, kInfinity, -kInfinity, std::numeric_limits<float>::max()})
      expect_division(sum);
    for (int i = 0; i < 4000; ++i) {
      const float sum = as_float(random());
      if (std::abs(sum) >= 0x1p-117F) expect_division(sum);
      const float tiny = as_float(random() >> 6);
      ASSERT_NEAR(as_bits(weights.finish(tiny)), as_bits(tiny / average.divisor), 1) << tiny;
    }
  }
}

}  // namespace
}  // namespace riser
