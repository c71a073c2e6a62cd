#include <gtest/gtest.h>

#include <bit>
#include <numeric>

#include "collectives/double_tree.hpp"
#include "collectives/repertoire.hpp"

namespace riser {
namespace {

Ring plain_ring(int ranks) {
  std::vector<int> order(ranks);
  std::iota(order.begin(), order.end(), 0);
  return Ring(order);
}

TEST(DoubleBinaryTree, IsBinaryShallowAndLetsNoRankForwardTwice) {
  for (int ranks = 1; ranks <= kMaxRanks; ++ranks) {
    const auto trees = double_binary_tree(plain_ring(ranks));
    for (const Tree& tree : trees)
      EXPECT_EQ(tree.height(), std::bit_width(static_cast<unsigned>(ranks)) - 1) << ranks;
    for (int rank = 0; rank < ranks; ++rank) {
      EXPECT_LE(trees[0].children(rank).size() + trees[1].children(rank).size(), 2);
      EXPECT_TRUE(trees[0].children(rank).empty() || trees[1].children(rank).empty());
    }
    for (const Tree& tree : trees) EXPECT_EQ(tree.rooted_at(0).subtree(0).size(), ranks);
  }
}

TEST(Repertoire, CrossesOnceWhenSmallAndTakesTheRingWhenLarge) {
  const Repertoire eight(plain_ring(8), 0, std::nullopt, 100e3);
  EXPECT_EQ(eight.choose(Collective::all_reduce, 1000, 0).algorithm, Algorithm::oneshot);
  EXPECT_EQ(eight.choose(Collective::all_reduce, 1 << 20, 0).algorithm, Algorithm::tree);
  EXPECT_EQ(eight.choose(Collective::all_reduce, 1 << 26, 0).algorithm, Algorithm::ring);
  EXPECT_EQ(eight.choose(Collective::broadcast, 1000, 3).algorithm, Algorithm::tree);
  EXPECT_EQ(eight.choose(Collective::broadcast, 1 << 26, 3).algorithm, Algorithm::ring);
  const Repertoire nine(plain_ring(9), 0, std::nullopt, 100e3);
  EXPECT_EQ(nine.choose(Collective::all_reduce, 1000, 0).algorithm, Algorithm::tree);
}

TEST(Repertoire, ObeysAForcedAlgorithmWhereTheCollectiveHasIt) {
  const Repertoire forced(plain_ring(8), 0, Algorithm::oneshot, 100e3);
  EXPECT_EQ(forced.choose(Collective::all_reduce, 1 << 26, 0).algorithm, Algorithm::oneshot);
  EXPECT_EQ(forced.choose(Collective::broadcast, 1 << 26, 0).algorithm, Algorithm::ring);
}

}  // namespace
}  // namespace riser
