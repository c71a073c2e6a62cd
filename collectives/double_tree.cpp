#include "collectives/double_tree.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace riser {
namespace {

/// In the in-order tree over nodes 1 to n, a node's lowest set bit gives its level, and the odd
/// nodes are the leaves. Nodes past n are skipped on the way up.
int parent_node(int node, int nodes) {
  do {
    const int level = node & -node;
    node = (node - level) | (level << 1);
  } while (node > nodes);
  return node;
}

template <class RankOfNode>
Tree in_order_tree(int nodes, RankOfNode rank_of) {
  const int root = static_cast<int>(std::bit_floor(static_cast<unsigned>(nodes)));
  std::vector<std::vector<int>> neighbours(nodes);
  for (int node = 1; node <= nodes; ++node) {
    if (node == root) continue;
    const int child = rank_of(node);
    const int parent = rank_of(parent_node(node, nodes));
    neighbours[child].push_back(parent);
    neighbours[parent].push_back(child);
  }
  return {std::move(neighbours), rank_of(root)};
}

}  // namespace

Tree::Tree(std::vector<std::vector<int>> neighbours, int root)
    : neighbours_(std::move(neighbours)),
      parents_(neighbours_.size(), kNoParent),
      depths_(neighbours_.size(), 0) {
  for (std::vector<int> open{root}; !open.empty();) {
    const int rank = open.back();
    open.pop_back();
    for (const int child : neighbours_[rank]) {
      if (child == parents_[rank]) continue;
      parents_[child] = rank;
      depths_[child] = depths_[rank] + 1;
      open.push_back(child);
    }
  }
}

int Tree::height() const { return std::ranges::max(depths_); }

std::vector<int> Tree::children(int rank) const {
  std::vector<int> ranks = neighbours_.at(rank);
  std::erase(ranks, parents_[rank]);
  return ranks;
}

std::vector<int> Tree::subtree(int rank) const {
  std::vector<int> ranks{rank};
  for (std::size_t visited = 0; visited < ranks.size(); ++visited) {
    for (const int child : children(ranks[visited])) ranks.push_back(child);
  }
  return ranks;
}

std::array<Tree, 2> double_binary_tree(const Ring& ring) {
  const int ranks = ring.size();
  // Mirroring an even count, or shifting an odd one, turns the inner nodes into leaves.
  return {in_order_tree(ranks, [&](int node) { return ring.at(node - 1); }),
          in_order_tree(
              ranks, [&](int node) { return ring.at(ranks % 2 == 0 ? ranks - node : node - 2); })};
}

}  // namespace riser
