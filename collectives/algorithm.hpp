#pragma once

#include <limits>
#include <span>

#include "base/vocabulary.hpp"
#include "collectives/double_tree.hpp"
#include "collectives/plan.hpp"
#include "collectives/sum_order.hpp"

namespace riser {

/// What all ranks' plans and costs are made from. A plan depends only on the ring.
struct TopoGraph {
  Ring ring;
  bool on_cards = false;
  bool through_host = true;  ///< No pair has p2p.
  std::vector<Tree> trees = double_binary_tree(ring);
  SumGroup sum_order = sum_order_of(ring);  ///< For one node.

  [[nodiscard]] int ranks() const { return ring.size(); }
  [[nodiscard]] int nodes() const { return static_cast<int>(ring.nodes().size()); }
  /// Through host memory every hop is written and read, where a direct plan writes a result once.
  [[nodiscard]] double host_traffic_factor() const {
    const double n = ranks();
    return through_host ? 4 * (n - 1) / (3 * n - 2) : 1;
  }
  /// Among many cards, writes between all pairs contend for shared links, which a ring crosses
  /// once.
  [[nodiscard]] double contention() const { return !through_host && ranks() > 4 ? 1.1 : 1; }
  /// The load of the busiest link, given the blocks on the one above each group. Data on its way
  /// through host memory crosses a switch's link whatever the plan, so that link does not count.
  [[nodiscard]] double most_load(const std::function<double(const SumGroup&)>& blocks_over) const {
    double most = 0;
    for_each_group(sum_order, [&](const SumGroup& group) {
      if (!through_host || !group.is_switch)
        most = std::max(most, blocks_over(group) * group.slowness);
    });
    return most;
  }
};

/// A modelled time: `hops` latencies, plus `passes` blocks over the busiest link. The network adds
/// its own, where all ranks of a node share one link.
struct Cost {
  double hops;
  double passes;
  double network_hops = 0;
  double network_passes = 0;
};

inline constexpr int kNoLimit = std::numeric_limits<int>::max();

/// One algorithm for one collective.
struct AlgorithmEntry {
  Collective collective;
  Algorithm algorithm;
  int max_ranks;
  Plan (*build)(const TopoGraph& topo, int rank, int root);
  Cost (*cost)(const TopoGraph& topo);
  int max_nodes = kNoLimit;
};

// For one node.
std::span<const AlgorithmEntry> ring_algorithms();
std::span<const AlgorithmEntry> tree_algorithms();
std::span<const AlgorithmEntry> direct_algorithms();
std::span<const AlgorithmEntry> hierarchical_algorithms();

// For two nodes or more.
std::span<const AlgorithmEntry> ring_algorithms_across_nodes();
std::span<const AlgorithmEntry> tree_algorithms_across_nodes();
std::span<const AlgorithmEntry> direct_algorithms_across_nodes();

/// A reduce-scatter that sums every block up one tree, on any number of nodes. It is slow, and only
/// serves settings that pin the order of sums.
const AlgorithmEntry& tree_reduce_scatter();

/// Send and Recv, whose root is the peer.
std::span<const AlgorithmEntry> message_algorithms();

}  // namespace riser
