#include "collectives/double_tree.hpp"

#include <algorithm>
#include <bit>
#include <ranges>
#include <span>
#include <utility>

namespace riser {
namespace {

/// In the in-order tree over 1 to `count`, an index's lowest set bit gives its level, and the odd
/// ones are the leaves. Those past `count` are skipped on the way up.
int parent_index(int index, int count) {
  do {
    const int level = index & -index;
    index = (index - level) | (level << 1);
  } while (index > count);
  return index;
}

struct Edges {
  std::vector<std::vector<int>> neighbours;

  void join(int first, int second) {
    neighbours[first].push_back(second);
    neighbours[second].push_back(first);
  }

  [[nodiscard]] bool joins(int first, int second) const {
    return std::ranges::count(neighbours[first], second) != 0;
  }

  /// Attaches `child` to `root`, or as near it as there is room. A step holds a rank's own data and
  /// its neighbours', of which its parent may be yet to come.
  void attach(int child, int root) {
    int parent = root;
    // A full rank's first neighbour is its first child.
    while (std::ssize(neighbours[parent]) >= kMaxDirectRanks - 2)
      parent = neighbours[parent].front();
    join(child, parent);
  }
};

/// Joins subtrees by a binary tree of their roots, and gives its root.
int join_roots(Edges& edges, std::vector<int> roots, bool second) {
  // Mirroring an even count, or shifting an odd one, turns the inner vertices into leaves.
  if (second && roots.size() % 2 == 0) std::ranges::reverse(roots);
  if (second && roots.size() % 2 != 0) std::ranges::rotate(roots, roots.end() - 1);
  const int count = static_cast<int>(roots.size());
  const int top = static_cast<int>(std::bit_floor(roots.size()));
  // From the leaves upwards, so that every rank meets its children before its parent.
  for (int level = 1; level < top; level *= 2) {
    for (int index = level; index <= count; index += 2 * level)
      edges.attach(roots[index - 1], roots[parent_index(index, count) - 1]);
  }
  return roots[top - 1];
}

/// Joins ranks that share the first `depth` parts of their branches, and gives their root.
int build_subtree(Edges& edges, const Ring& ring, std::span<const int> ranks, std::size_t depth,
                  bool second) {
  if (ranks.size() == 1) return ranks.front();
  std::vector<int> roots;
  const auto next_part = [&](int rank) {
    const std::vector<int>& branch = ring.site_of(rank).branch;
    return depth < branch.size() ? std::optional(branch[depth]) : std::nullopt;
  };
  for (const std::vector<int>& group : split_by_part(ranks, next_part))
    roots.push_back(build_subtree(edges, ring, group, depth + 1, second));
  return join_roots(edges, std::move(roots), second);
}

int build_tree(Edges& edges, const Ring& ring, bool second) {
  std::vector<int> roots;
  for (const std::vector<int>& node : ring.nodes())
    roots.push_back(build_subtree(edges, ring, node, 0, second));
  return join_roots(edges, std::move(roots), second);
}

}  // namespace

Tree::Tree(std::vector<std::vector<int>> neighbours, int root, const Length& length) : root_(root) {
  const int ranks = static_cast<int>(neighbours.size());
  Links links{std::move(neighbours), std::vector(ranks, kNoParent), std::vector(ranks, 0)};
  for (std::vector<int> open{root}; !open.empty();) {
    const int rank = open.back();
    open.pop_back();
    for (const int child : links.neighbours[rank]) {
      if (child == links.parents[rank]) continue;
      links.parents[child] = rank;
      links.depths[child] = links.depths[rank] + length(rank, child);
      open.push_back(child);
    }
  }
  links_ = std::make_shared<const Links>(std::move(links));
  const auto farthest_from = [&](int start) {
    return std::ranges::max(std::views::iota(0, ranks), {},
                            [&](int rank) { return distance(start, rank); });
  };
  ends_[0] = farthest_from(root);
  ends_[1] = farthest_from(ends_[0]);
}

Tree Tree::rooted_at(int root) const {
  Tree tree = *this;
  tree.root_ = root;
  return tree;
}

/// Only the edges between the first root and this one are turned round.
int Tree::parent(int rank) const {
  int below = kNoParent;
  for (int above = root_; above != kNoParent; above = links_->parents[above]) {
    if (above == rank) return below;
    below = above;
  }
  return links_->parents.at(rank);
}

int Tree::distance(int first, int second) const {
  const std::vector<int>& depths = links_->depths;
  const int through_first_root = depths.at(first) + depths.at(second);
  while (first != second) {
    int& deeper = depths[first] > depths[second] ? first : second;
    deeper = links_->parents[deeper];
  }
  return through_first_root - 2 * depths[first];
}

int Tree::height() const { return std::max(depth(ends_[0]), depth(ends_[1])); }

int Tree::degree(int rank) const { return static_cast<int>(links_->neighbours.at(rank).size()); }

std::vector<int> Tree::children(int rank) const {
  std::vector<int> ranks = links_->neighbours.at(rank);
  std::erase(ranks, parent(rank));
  return ranks;
}

std::vector<Tree::Descendant> Tree::descendants(int rank) const {
  std::vector<Descendant> found;
  for (const int child : children(rank)) found.push_back({child, child});
  for (std::size_t visited = 0; visited < found.size(); ++visited) {
    const Descendant next = found[visited];
    const int above = parent(next.rank);
    for (const int child : links_->neighbours[next.rank]) {
      if (child != above) found.push_back({child, next.through});
    }
  }
  return found;
}

std::vector<Tree> double_binary_tree(const Ring& ring) {
  Edges first{std::vector<std::vector<int>>(ring.size())};
  Edges second = first;
  const int first_root = build_tree(first, ring, false);
  const int second_root = build_tree(second, ring, true);
  const auto length = [&](int one, int other) {
    if (!crosses_nodes({one, other}, ring)) return 1;
    return first.joins(one, other) && second.joins(one, other) ? kChunksInFlight / 2
                                                               : kChunksInFlight;
  };
  return {Tree(first.neighbours, first_root, length), Tree(second.neighbours, second_root, length)};
}

}  // namespace riser
