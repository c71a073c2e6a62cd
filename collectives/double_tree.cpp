#include "collectives/double_tree.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <span>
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

struct Edges {
  std::vector<std::vector<int>> neighbours;

  void join(int first, int second) {
    neighbours[first].push_back(second);
    neighbours[second].push_back(first);
  }

  /// Hangs `child` from `root`, or as near it as there is room. A step holds a rank's own data and
  /// its neighbours', of which its parent may be yet to come.
  void hang(int child, int root) {
    int parent = root;
    // A full rank's first neighbour is its first child.
    while (std::ssize(neighbours[parent]) >= kMaxDirectRanks - 2)
      parent = neighbours[parent].front();
    join(child, parent);
  }
};

/// The ranks, by the part at `depth` that they hang from. One whose branch has ended is alone.
std::vector<std::vector<int>> split(const Ring& ring, std::span<const int> ranks,
                                    std::size_t depth) {
  std::vector<std::vector<int>> groups;
  std::map<int, std::size_t> group_of_part;
  for (const int rank : ranks) {
    const std::vector<int>& branch = ring.site_of(rank).branch;
    const std::size_t group =
        depth < branch.size()
            ? group_of_part.try_emplace(branch[depth], groups.size()).first->second
            : groups.size();
    groups.resize(std::max(groups.size(), group + 1));
    groups[group].push_back(rank);
  }
  return groups;
}

/// Joins ranks that share the first `depth` parts of their branches, and gives their root.
int grow(Edges& edges, const Ring& ring, std::span<const int> ranks, std::size_t depth,
         bool second) {
  if (ranks.size() == 1) return ranks.front();
  std::vector<int> roots;
  for (const std::vector<int>& group : split(ring, ranks, depth))
    roots.push_back(grow(edges, ring, group, depth + 1, second));
  // Mirroring an even count, or shifting an odd one, turns the inner nodes into leaves.
  if (second && roots.size() % 2 == 0) std::ranges::reverse(roots);
  if (second && roots.size() % 2 != 0) std::ranges::rotate(roots, roots.end() - 1);
  const int nodes = static_cast<int>(roots.size());
  const int top = static_cast<int>(std::bit_floor(roots.size()));
  // From the leaves upwards, so that every rank meets its children before its parent.
  for (int level = 1; level < top; level *= 2) {
    for (int node = level; node <= nodes; node += 2 * level)
      edges.hang(roots[node - 1], roots[parent_node(node, nodes) - 1]);
  }
  return roots[top - 1];
}

Tree machine_tree(const Ring& ring, bool second) {
  std::vector<int> ranks(ring.size());
  for (int position = 0; position < ring.size(); ++position) ranks[position] = ring.at(position);
  Edges edges{std::vector<std::vector<int>>(ring.size())};
  const int root = grow(edges, ring, ranks, 0, second);
  return {std::move(edges.neighbours), root};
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
  return {machine_tree(ring, false), machine_tree(ring, true)};
}

std::vector<Tree> socket_stars(const Ring& ring) {
  const auto sockets = ring.sockets();
  const std::size_t parts = std::ranges::min_element(sockets, {}, &std::vector<int>::size)->size();
  std::vector<Tree> stars;
  for (std::size_t part = 0; part < parts; ++part) {
    const int root = sockets[part % sockets.size()][part];
    Edges edges{std::vector<std::vector<int>>(ring.size())};
    for (const std::vector<int>& socket : sockets) {
      for (const int rank : socket) {
        if (rank != root) edges.join(rank, rank == socket[part] ? root : socket[part]);
      }
    }
    stars.emplace_back(std::move(edges.neighbours), root);
  }
  return stars;
}

}  // namespace riser
