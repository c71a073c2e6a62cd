#include "comm/calibration/crossovers.hpp"

#include <gmock/gmock.h>

#include <random>

namespace riser {
namespace {

using enum Algorithm;
using enum Protocol;
using testing::ElementsAre;

Curve line(Algorithm algorithm, Protocol protocol, double fixed, double bytes_per_unit,
           std::uint64_t last = 1 << 24) {
  Curve curve{{0, algorithm, protocol}, {}};
  for (std::uint64_t bytes = 256; bytes <= last; bytes *= 4) {
    const double time = fixed + static_cast<double>(bytes) / bytes_per_unit;
    curve.times[bytes] = {time, time};
  }
  return curve;
}

std::vector<Preference> against(Algorithm modelled, const std::vector<Curve>& curves,
                                std::uint64_t until = UINT64_MAX) {
  return find_crossovers(curves, {{0, modelled, simple}}, until);
}

TEST(Crossovers, LieWhereTheLinesCross) {
  EXPECT_THAT(against(tree, {line(ring, simple, 70, 10'000), line(oneshot, simple, 5, 1000),
                             line(twoshot, simple, 13, 5000), line(tree, simple, 80, 4000)}),
              ElementsAre(Preference{0, oneshot, simple}, Preference{10'000, twoshot, simple},
                          Preference{570'000, ring, simple}));
}

/// Ways that are equally fast, timed on a machine whose other work adds up to 4% to every round,
/// and far more to some.
TEST(Crossovers, AreNotMadeOfNoise) {
  const std::vector<Preference> modelled{{0, ring, simple}, {5000, tree, simple}};
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector curves{line(oneshot, simple, 10, 1000), line(ring, simple, 10, 1000),
                       line(tree, simple, 10, 1000)};
    for (Curve& curve : curves) {
      for (auto& [bytes, time] : curve.times) {
        time.least *= 1 + static_cast<double>(random() % 5) / 100;
        time.median = time.least * (random() % 3 == 0 ? 3 : 1);
      }
    }
    ASSERT_EQ(find_crossovers(curves, modelled, UINT64_MAX), modelled);
  }
}

TEST(Crossovers, IgnoreOneLuckyRound) {
  Curve lucky = line(tree, simple, 10, 1000);
  lucky.times[4096].least = 1;
  EXPECT_THAT(against(ring, {lucky, line(ring, simple, 10, 1000)}),
              ElementsAre(Preference{0, ring, simple}));
}

TEST(Crossovers, TrustAWinnerOnlyAsFarAsItWasMeasured) {
  EXPECT_THAT(against(oneshot, {line(oneshot, ll, 1, 1000, 4096), line(oneshot, simple, 5, 1000)}),
              ElementsAre(Preference{0, oneshot, ll}, Preference{4097, oneshot, simple}));
  EXPECT_THAT(
      against(ring, {line(tree, simple, 1, 1000, 4096), line(ring, simple, 5, 1000, 4096)}, 8192),
      ElementsAre(Preference{0, tree, simple}, Preference{8192, ring, simple}));
}

TEST(CrossoverThreshold, LiesWhereTheCandidatePassesTheBestCurve) {
  const std::vector kernels{line(oneshot, simple, 5, 1000), line(ring, simple, 50, 5000)};
  EXPECT_EQ(find_threshold(kernels, line({}, simple, 250, 10'000)), 2'000'000);
  EXPECT_EQ(find_threshold(kernels, line({}, simple, 250, 5200)), std::nullopt);
}

TEST(CrossoverThreshold, NeedsALeadThatLastsAndWasMeasured) {
  const std::vector kernels{line(ring, simple, 0, 1000)};
  Curve candidate{{}, {{1 << 20, {100, 100}}, {1 << 22, {400, 400}}, {1 << 24, {1600, 1600}}}};
  EXPECT_EQ(find_threshold(kernels, candidate), 1 << 20);
  candidate.times[1 << 24] = {20'000, 20'000};
  EXPECT_EQ(find_threshold(kernels, candidate), std::nullopt);
}

}  // namespace
}  // namespace riser
