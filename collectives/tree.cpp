// Collectives over trees, each of which carries one of a round's parts.
//
// A step lags by its distance from where its data starts, so a chunk sent in one iteration is
// received in the next, and every level works at once. A pair of ranks that are neighbours in
// several trees shares one queue, on which the first tree's chunk always goes first.
#include <algorithm>
#include <array>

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

Plan up_and_down(std::span<const Tree> trees, int rank) {
  Plan plan{.parts = static_cast<int>(trees.size()), .steps = {}};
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

Plan all_reduce(const Ring& ring, int rank, int /*root*/) {
  return up_and_down(double_binary_tree(ring), rank);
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

double height_of(std::span<const Tree> trees) {
  return std::ranges::max_element(trees, {}, &Tree::height)->height();
}

/// In messages each way, since every edge carries its tree's part up and then down.
double busiest_rank(std::span<const Tree> trees, int ranks) {
  int most = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    int edges = 0;
    for (const Tree& tree : trees) edges += tree.degree(rank);
    most = std::max(most, edges);
  }
  return most / static_cast<double>(trees.size());
}

Cost both_ways(const Terrain& terrain) {
  const auto trees = double_binary_tree(terrain.ring);
  return {2 * height_of(trees),
          std::max(2.0, busiest_rank(trees, terrain.ranks())) * terrain.rewriting()};
}

/// From an arbitrary root, the farthest rank is up to twice the height away.
Cost one_way(const Terrain& terrain) {
  const Cost both = both_ways(terrain);
  return {std::min(terrain.ranks() - 1.0, 0.75 * both.hops), both.passes};
}

Cost gathering(const Terrain& terrain) { return {one_way(terrain).hops, terrain.ranks() - 1.0}; }

constexpr std::array kRecipes{
    Recipe{Collective::all_reduce, Algorithm::tree, kMaxRanks, all_reduce, both_ways},
    Recipe{Collective::broadcast, Algorithm::tree, kMaxRanks, broadcast, one_way},
    Recipe{Collective::reduce, Algorithm::tree, kMaxRanks, reduce, one_way},
    Recipe{Collective::gather, Algorithm::tree, kMaxRanks, gather, gathering},
};

}  // namespace

Plan all_reduce_by_sockets(const Ring& ring, int rank) {
  return up_and_down(socket_stars(ring), rank);
}

Cost cost_by_sockets(const Terrain& terrain) {
  const std::vector<Tree> stars = socket_stars(terrain.ring);
  return {2 * height_of(stars), busiest_rank(stars, terrain.ranks()) * terrain.rewriting()};
}

std::span<const Recipe> tree_recipes() { return kRecipes; }

}  // namespace riser
