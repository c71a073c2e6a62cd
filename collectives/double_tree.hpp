#pragma once

#include <array>
#include <vector>

#include "plan/plan.hpp"

namespace riser {

class Tree {
 public:
  static constexpr int kNoParent = -1;

  /// Hangs an undirected tree, given as each rank's neighbours, from `root`.
  Tree(std::vector<std::vector<int>> neighbours, int root);

  /// The same edges under another root, so that rooted collectives need no queues of their own.
  [[nodiscard]] Tree rooted_at(int root) const { return {neighbours_, root}; }

  [[nodiscard]] int parent(int rank) const { return parents_.at(rank); }
  [[nodiscard]] int depth(int rank) const { return depths_.at(rank); }
  [[nodiscard]] int height() const;
  [[nodiscard]] std::vector<int> children(int rank) const;
  /// `rank` and its descendants, breadth first.
  [[nodiscard]] std::vector<int> subtree(int rank) const;

 private:
  std::vector<std::vector<int>> neighbours_;
  std::vector<int> parents_;
  std::vector<int> depths_;
};

/// Two binary trees over all ranks. No rank has children in both, so they load the links evenly.
/// Subtrees are runs of the ring, and so stay under one switch or socket where the ring does.
std::array<Tree, 2> double_binary_tree(const Ring& ring);

}  // namespace riser
