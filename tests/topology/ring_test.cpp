#include <gmock/gmock.h>

#include <map>
#include <numeric>

#include "perf/random_machine.hpp"
#include "topology/route.hpp"

namespace riser {
namespace {

/// Seconds per GB on the worst link that two ranks share, counted link by link.
class Judge {
 public:
  explicit Judge(const Topology& topology) : ranks_(topology.places.size()) {
    std::map<std::string, Level> links;
    for (const Place& place : topology.places) {
      for (const Level& level : place.path) links[level.name] = level;
    }
    for (const auto& [name, link] : links) {
      std::vector<bool> under;
      under.reserve(topology.places.size());
      for (const Place& place : topology.places)
        under.push_back(std::ranges::count(place.path, link) != 0);
      if (std::count(under.begin(), under.end(), true) < 2) continue;
      std::vector<double> up;
      std::vector<double> down;
      for (std::size_t from = 0; from < ranks_; ++from) {
        for (std::size_t to = 0; to < ranks_; ++to) {
          const bool to_memory =
              is_pcie(link.kind) &&
              choose_link(topology, from, to, {}).transport == TransportKind::host;
          up.push_back(under[from] && (to_memory || !under[to]) ? 1 / link.gbs : 0);
          down.push_back(under[to] && (to_memory || !under[from]) ? 1 / link.gbs : 0);
        }
      }
      ways_.push_back(up);
      ways_.push_back(down);
    }
  }

  [[nodiscard]] double worst(const std::vector<int>& ring) const {
    double worst = 0;
    for (const std::vector<double>& way : ways_) {
      double seconds = 0;
      for (std::size_t i = 0; i < ranks_; ++i)
        seconds += way[ring[i] * ranks_ + ring[(i + 1) % ranks_]];
      worst = std::max(worst, seconds);
    }
    return worst;
  }

 private:
  std::size_t ranks_;
  std::vector<std::vector<double>> ways_;  ///< By link and direction, then hop.
};

std::vector<int> in_order(int ranks) {
  std::vector<int> order(ranks);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<int> plain_walk(Topology topology) {
  for (auto& obstacles : topology.p2p_obstacles) std::ranges::fill(obstacles, "");
  return ring_order(topology);
}

TEST(RingOrder, IsAsGoodAsBruteForceUpToEightCards) {
  std::mt19937 random(1);
  int walks_beaten = 0;
  for (int trial = 0; trial < 280; ++trial) {
    const int ranks = 2 + trial % 7;
    Topology topology =
        test::random_topology(ranks, std::array{0.0, 0.2, 0.5, 1.0}[trial % 4], random);
    if (trial % 5 == 0) topology.p2p_level = static_cast<P2pLevel>(1 + random() % 5);
    const Judge judge(topology);
    std::vector<int> ring = in_order(ranks);
    double least = judge.worst(ring);
    while (std::next_permutation(ring.begin() + 1, ring.end()))
      least = std::min(least, judge.worst(ring));
    const std::vector<int> chosen = ring_order(topology);
    ASSERT_THAT(chosen, testing::UnorderedElementsAreArray(ring));
    EXPECT_DOUBLE_EQ(judge.worst(chosen), least) << "trial " << trial;
    walks_beaten += judge.worst(plain_walk(topology)) > least ? 1 : 0;
  }
  EXPECT_GT(walks_beaten, 10);
}

TEST(RingOrder, ImprovesOnTheWalkForManyCards) {
  std::mt19937 random(2);
  int walks_beaten = 0;
  for (const int ranks : {9, 12, 16, 24, 33, 64}) {
    const Topology topology = test::random_topology(ranks, 0.3, random);
    const Judge judge(topology);
    const std::vector<int> chosen = ring_order(topology);
    ASSERT_THAT(chosen, testing::UnorderedElementsAreArray(in_order(ranks)));
    EXPECT_LE(judge.worst(chosen), judge.worst(plain_walk(topology)));
    walks_beaten += judge.worst(chosen) < judge.worst(plain_walk(topology)) ? 1 : 0;
  }
  EXPECT_GE(walks_beaten, 3);
}

TEST(RingOrder, RunsTheWayThatOneWayPathsAllow) {
  Topology topology{std::vector<Place>(3), {{"", "no", ""}, {"", "", "no"}, {"no", "", ""}}, {}};
  EXPECT_THAT(ring_order(topology), testing::ElementsAre(0, 2, 1));
}

}  // namespace
}  // namespace riser
