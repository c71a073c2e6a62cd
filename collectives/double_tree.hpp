#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "collectives/plan.hpp"
#include "collectives/steps.hpp"

namespace riser {

/// Copies share their edges, and no question about one rank takes longer than a walk to the root.
class Tree {
 public:
  /// Of the edge between two ranks: the iterations that a chunk takes over it.
  using Length = std::function<int(int, int)>;

  struct Descendant {
    int rank;
    int through;  ///< The child that leads to it.
  };

  /// Hangs an undirected tree, given as each rank's neighbours, from `root`.
  Tree(
      std::vector<std::vector<int>> neighbours, int root,
      const Length& length = [](int, int) { return 1; });

  /// The same edges under another root, so that rooted collectives need no queues of their own.
  [[nodiscard]] Tree rooted_at(int root) const;

  /// The root has kNoParent.
  [[nodiscard]] int parent(int rank) const;
  /// The length of the way to the root.
  [[nodiscard]] int depth(int rank) const { return distance(rank, root_); }
  [[nodiscard]] int height() const;
  [[nodiscard]] int degree(int rank) const;
  [[nodiscard]] std::vector<int> children(int rank) const;
  /// Breadth first.
  [[nodiscard]] std::vector<Descendant> descendants(int rank) const;

 private:
  /// As they hang from the first root.
  struct Links {
    std::vector<std::vector<int>> neighbours;
    std::vector<int> parents;
    std::vector<int> depths;
  };

  [[nodiscard]] int distance(int first, int second) const;

  std::shared_ptr<const Links> links_;
  int root_;
  /// The ends of a longest way, one of which is the farthest from any root.
  std::array<int, 2> ends_{};
};

/// Two trees that follow the topology: the ranks under each switch, socket or node are a subtree.
/// The children of one part are joined by two binary trees, of which none forwards in both, so that
/// the links are loaded evenly. A network edge is long enough to keep kChunksInFlight in flight.
std::vector<Tree> double_binary_tree(const Ring& ring);

}  // namespace riser
