#include "cli/tune/crossovers.hpp"

#include <gmock/gmock.h>

namespace riser::cli {
namespace {

using enum Algorithm;
using enum Protocol;
using testing::ElementsAre;

Curve line(Algorithm algorithm, Protocol protocol, double fixed_us, double bytes_per_us,
           std::uint64_t last = 1 << 24) {
  Curve curve{algorithm, protocol, {}};
  for (std::uint64_t bytes = 256; bytes <= last; bytes *= 4)
    curve.time_us[bytes] = fixed_us + static_cast<double>(bytes) / bytes_per_us;
  return curve;
}

TEST(Crossovers, LieWhereTheLinesCross) {
  EXPECT_THAT(find_crossovers({line(ring, simple, 70, 10'000), line(oneshot, simple, 5, 1000),
                               line(twoshot, simple, 13, 5000), line(tree, simple, 80, 4000)}),
              ElementsAre(Preference{0, oneshot, simple}, Preference{10'000, twoshot, simple},
                          Preference{570'000, ring, simple}));
}

TEST(Crossovers, AreNotMadeOfNoise) {
  Curve candidate = line(tree, simple, 11, 1000);
  candidate.time_us[4096] = 0.97 * (10 + 4.096);
  EXPECT_THAT(find_crossovers({candidate, line(ring, simple, 10, 1000)}),
              ElementsAre(Preference{0, ring, simple}));
}

TEST(Crossovers, TrustAWinnerOnlyAsFarAsItWasMeasured) {
  EXPECT_THAT(find_crossovers({line(oneshot, ll, 1, 1000, 4096), line(oneshot, simple, 5, 1000)}),
              ElementsAre(Preference{0, oneshot, ll}, Preference{4097, oneshot, simple}));
}

TEST(CrossoverThreshold, LiesWhereTheCandidatePassesTheBestCurve) {
  const std::vector kernels{line(oneshot, simple, 5, 1000), line(ring, simple, 50, 5000)};
  EXPECT_EQ(find_threshold(kernels, line({}, simple, 250, 10'000)), 2'000'000);
  EXPECT_EQ(find_threshold(kernels, line({}, simple, 250, 5200)), std::nullopt);
}

TEST(CrossoverThreshold, NeedsALeadThatLastsAndWasMeasured) {
  const std::vector kernels{line(ring, simple, 0, 1000)};
  Curve candidate{{}, simple, {{1 << 20, 100}, {1 << 22, 400}, {1 << 24, 1600}}};
  EXPECT_EQ(find_threshold(kernels, candidate), 1 << 20);
  candidate.time_us[1 << 24] = 20'000;
  EXPECT_EQ(find_threshold(kernels, candidate), std::nullopt);
}

}  // namespace
}  // namespace riser::cli
