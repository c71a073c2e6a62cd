// Collectives over the double binary tree, where each tree carries one of a round's two parts.
//
// A step lags by its distance from where its data starts, so a chunk sent in one iteration is
// received in the next, and every level works at once. A pair of ranks that are neighbours in both
// trees shares one queue, on which the first tree's chunk always goes first.
#include <algorithm>
#include <array>
#include <bit>

#include "collectives/double_tree.hpp"
#include "collectives/recipe.hpp"

namespace riser {
namespace {

/// Takes the finished chunk, from the parent or else the input, keeps it and hands it down.
Step spread(const Tree& tree, int rank, int part, int lag) {
  const int parent = tree.parent(rank);
  Step step{.sources = {parent == Tree::kNoParent ? kBuffer : QueueId{parent, rank}},
            .targets = {},
            .part = part,
            .lag = lag};
  for (const int child : tree.children(rank)) step.targets.emplace_back(QueueId{rank, child});
  step.targets.push_back(kBuffer);
  return step;
}

/// Adds this rank's input to what its children send, and hands it up, or at the root, keeps it.
Step collect(const Tree& tree, int rank, int part) {
  const int parent = tree.parent(rank);
  Step step{.sources = {},
            .targets = {parent == Tree::kNoParent ? kBuffer : QueueId{rank, parent}},
            .part = part,
            .lag = tree.height() - tree.depth(rank),
            .finishes = parent == Tree::kNoParent};
  for (const int child : tree.children(rank)) step.sources.emplace_back(QueueId{child, rank});
  step.sources.push_back(kBuffer);
  return step;
}

Plan all_reduce(const Ring& ring, int rank, int /*root*/) {
  const auto trees = double_binary_tree(ring);
  Plan plan{.parts = 2, .steps = {}};
  for (int part = 0; part < plan.parts; ++part) {
    const Tree& tree = trees[part];
    Step& up = plan.steps.emplace_back(collect(tree, rank, part));
    const Step down = spread(tree, rank, part, tree.height() + tree.depth(rank));
    if (up.finishes) {
      up.targets = down.targets;
    } else {
      plan.steps.push_back(down);
    }
  }
  return plan;
}

Plan reduce(const Ring& ring, int rank, int root) {
  const auto trees = double_binary_tree(ring);
  return {.parts = 2,
          .steps = {collect(trees[0].rooted_at(root), rank, 0),
                    collect(trees[1].rooted_at(root), rank, 1)}};
}

Plan broadcast(const Ring& ring, int rank, int root) {
  const auto trees = double_binary_tree(ring);
  Plan plan{.parts = 2, .steps = {}};
  for (int part = 0; part < plan.parts; ++part) {
    const Tree tree = trees[part].rooted_at(root);
    plan.steps.push_back(spread(tree, rank, part, tree.depth(rank)));
  }
  return plan;
}

/// Every block crosses the root's link, so a second tree would gain nothing. Breadth-first order
/// within a subtree is the same seen from any ancestor, so writers and readers agree on it.
Plan gather(const Ring& ring, int rank, int root) {
  const Tree tree = double_binary_tree(ring)[0].rooted_at(root);
  Plan plan;
  for (const int origin : tree.subtree(rank)) {
    int child = origin;
    while (child != rank && tree.parent(child) != rank) child = tree.parent(child);
    plan.steps.push_back({.sources = {origin == rank ? kBuffer : QueueId{child, rank}},
                          .targets = {rank == root ? kBuffer : QueueId{rank, tree.parent(rank)}},
                          .output_block = origin});
  }
  return plan;
}

double levels(int ranks) { return std::bit_width(static_cast<unsigned>(ranks)) - 1; }

/// From an arbitrary root, the farthest rank is up to twice the height away.
double rooted_hops(int ranks) { return std::min(ranks - 1.0, 1.5 * levels(ranks)); }

Cost one_way(const Terrain& terrain) { return {rooted_hops(terrain.ranks), 2}; }

constexpr std::array kRecipes{
    Recipe{Collective::all_reduce, Algorithm::tree, kMaxRanks, all_reduce,
           [](const Terrain& terrain) { return Cost{2 * levels(terrain.ranks), 2}; }},
    Recipe{Collective::broadcast, Algorithm::tree, kMaxRanks, broadcast, one_way},
    Recipe{Collective::reduce, Algorithm::tree, kMaxRanks, reduce, one_way},
    Recipe{Collective::gather, Algorithm::tree, kMaxRanks, gather,
           [](const Terrain& terrain) {
             return Cost{rooted_hops(terrain.ranks), terrain.ranks - 1.0};
           }},
};

}  // namespace

std::span<const Recipe> tree_recipes() { return kRecipes; }

}  // namespace riser
