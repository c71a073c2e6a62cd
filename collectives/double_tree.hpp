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
  [[nodiscard]] int degree(int rank) const { return static_cast<int>(neighbours_.at(rank).size()); }
  [[nodiscard]] std::vector<int> children(int rank) const;
  /// `rank` and its descendants, breadth first.
  [[nodiscard]] std::vector<int> subtree(int rank) const;

 private:
  std::vector<std::vector<int>> neighbours_;
  std::vector<int> parents_;
  std::vector<int> depths_;
};

/// Two trees that follow the machine: the ranks under each switch or socket are a subtree. The
/// children of one part are joined by two binary trees, of which none forwards in both, so that the
/// links are loaded evenly.
std::array<Tree, 2> double_binary_tree(const Ring& ring);

/// As many trees as the smallest socket has ranks. In each, one rank of every socket is the parent
/// of that socket's others, so only its sum crosses to the root's socket.
std::vector<Tree> socket_stars(const Ring& ring);

}  // namespace riser
