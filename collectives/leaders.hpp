// Who sums what in a hierarchical plan. For each piece of the data, every group of the sum order
// has a leader: the rank that sums it. That is also the leader of one of the group's members.
#pragma once

#include <map>
#include <vector>

#include "collectives/sum_order.hpp"

namespace riser {

class Leaders {
 public:
  /// For the parts of an allreduce, of which it takes as few as load the links evenly.
  static Leaders of_parts(const SumGroup& all);
  /// For the blocks of a reduce-scatter, each of which ends at its rank.
  static Leaders of_blocks(const SumGroup& all);

  [[nodiscard]] int pieces() const { return pieces_; }
  [[nodiscard]] int of(const SumGroup& group, int piece) const {
    return shares_.at(&group).leaders[piece];
  }
  /// How often a piece's way up crosses the link above the group, on average.
  [[nodiscard]] double crossings(const SumGroup& group) const {
    return 1 + shares_.at(&group).further_crossings / static_cast<double>(pieces_);
  }
  /// By piece and then rank, whom that sends its sum to. The leader of all has kNoParent.
  [[nodiscard]] std::vector<std::vector<int>> parents() const;

 private:
  struct Share {
    std::vector<int> leaders;   ///< By piece.
    int further_crossings = 0;  ///< Beyond one for each piece.
  };

  Leaders(const SumGroup& all, int pieces, bool ends_at_owner);
  void assign(const SumGroup& group, const std::vector<int>& further);
  [[nodiscard]] double score() const;

  const SumGroup* all_;
  int pieces_;
  bool ends_at_owner_;
  std::map<const SumGroup*, Share> shares_;
};

}  // namespace riser
