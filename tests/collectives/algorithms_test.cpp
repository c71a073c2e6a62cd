#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "collectives/double_tree.hpp"
#include "collectives/selector.hpp"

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
    for (const Tree& tree : trees) EXPECT_EQ(tree.rooted_at(0).descendants(0).size(), ranks - 1);
  }
}

TEST(DoubleBinaryTree, HangsFromAnyRoot) {
  const Tree first = double_binary_tree(plain_ring(23))[0];
  for (int root = 0; root < 23; ++root) {
    const Tree tree = first.rooted_at(root);
    EXPECT_EQ(tree.parent(root), kNoParent);
    EXPECT_EQ(tree.depth(root), 0);
    int deepest = 0;
    for (const auto& [rank, through] : tree.descendants(root)) {
      EXPECT_EQ(tree.depth(rank), tree.depth(tree.parent(rank)) + 1);
      EXPECT_EQ(tree.parent(through), root);
      deepest = std::max(deepest, tree.depth(rank));
    }
    EXPECT_EQ(tree.height(), deepest);
  }
}

AlgorithmSelector on_cards(int ranks, bool through_host, const Settings& settings = {}) {
  return {{plain_ring(ranks), true, through_host}, 0, settings};
}

Algorithm for_all_reduce(const AlgorithmSelector& selector, std::uint64_t bytes) {
  return selector.choose(Collective::all_reduce, bytes, 0).algorithm;
}

TEST(AlgorithmSelector, CrossesOnceWhenSmallAndLoadsLinksLeastWhenLarge) {
  const AlgorithmSelector eight = on_cards(8, false);
  EXPECT_EQ(for_all_reduce(eight, 1000), Algorithm::oneshot);
  EXPECT_EQ(for_all_reduce(eight, 1 << 20), Algorithm::twoshot);
  EXPECT_EQ(for_all_reduce(eight, 1 << 26), Algorithm::twoshot);
  EXPECT_EQ(eight.choose(Collective::broadcast, 1000, 3).algorithm, Algorithm::oneshot);
  EXPECT_EQ(eight.choose(Collective::broadcast, 1 << 18, 3).algorithm, Algorithm::ring);
  EXPECT_EQ(for_all_reduce(on_cards(8, true), 1 << 26), Algorithm::twoshot);
  EXPECT_EQ(for_all_reduce(on_cards(4, false), 1 << 26), Algorithm::twoshot);
  EXPECT_EQ(for_all_reduce(on_cards(2, false), 1 << 26), Algorithm::oneshot);
  EXPECT_EQ(for_all_reduce(on_cards(9, false), 1000), Algorithm::hierarchical);
  EXPECT_EQ(on_cards(9, false).choose(Collective::broadcast, 1000, 3).algorithm, Algorithm::tree);
}

TEST(AlgorithmSelector, ChoosesLLOnlyForSmallMessagesOnCards) {
  const auto protocol = [](const AlgorithmSelector& selector, std::uint64_t bytes) {
    return selector.choose(Collective::all_reduce, bytes, 0).protocol;
  };
  for (const int cards : {2, 4, 8}) {
    for (const std::uint64_t bytes : {1000, 16 << 10, 100'000})
      EXPECT_EQ(protocol(on_cards(cards, false), bytes), Protocol::ll) << cards << ' ' << bytes;
    EXPECT_EQ(protocol(on_cards(cards, false), 300'000), Protocol::simple) << cards;
  }
  // Many hops make them worth their bytes for longer.
  EXPECT_EQ(protocol(on_cards(16, false), kMaxLLBytes / 2), Protocol::ll);
  EXPECT_EQ(protocol(on_cards(16, false), kMaxLLBytes + 1), Protocol::simple);
  EXPECT_EQ(protocol({{plain_ring(2), false, true}, 0, {}}, 8), Protocol::simple);
}

TEST(AlgorithmSelector, TellsItsChoiceAtEverySize) {
  AlgorithmSelector selector = on_cards(8, false);
  selector.prefer({{Collective::broadcast,
                    {{0, Algorithm::tree},
                     {1000, Algorithm::twoshot},
                     {1001, Algorithm::tree},
                     {70'000, Algorithm::ring, Protocol::ll}}}});
  EXPECT_EQ(selector.choose(Collective::broadcast, 999, 0).algorithm, Algorithm::tree);
  EXPECT_EQ(selector.choose(Collective::broadcast, 1000, 0).algorithm, Algorithm::oneshot);
  EXPECT_EQ(selector.choose(Collective::broadcast, 1 << 30, 0).protocol, Protocol::ll);
  const Preferences choices = selector.choices_by_size();
  EXPECT_EQ(choices.size(), 8);
  for (const auto& [collective, ranges] : choices) {
    for (std::uint64_t bytes = 0; bytes < 1 << 30; bytes += 1 + bytes / 20'000) {
      const Preference& told =
          std::ranges::upper_bound(ranges, bytes, {}, &Preference::from_bytes)[-1];
      const AlgorithmSelector::Choice made = selector.choose(collective, bytes, 0);
      ASSERT_TRUE(told.algorithm == made.algorithm && told.protocol == made.protocol)
          << name_of(collective) << " of " << bytes;
    }
  }
}

TEST(AlgorithmSelector, ObeysAForcedAlgorithmWhereTheCollectiveHasIt) {
  Settings settings;
  settings.algorithm = Algorithm::twoshot;
  const AlgorithmSelector forced = on_cards(8, false, settings);
  EXPECT_EQ(for_all_reduce(forced, 1 << 26), Algorithm::twoshot);
  EXPECT_EQ(forced.choose(Collective::broadcast, 1 << 26, 0).algorithm, Algorithm::ring);
}

}  // namespace
}  // namespace riser
