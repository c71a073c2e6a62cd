#pragma once

#include <array>
#include <limits>
#include <span>

#include "base/vocabulary.hpp"
#include "collectives/double_tree.hpp"
#include "collectives/plan.hpp"

namespace riser {

/// What all ranks' plans and costs are made from. A plan depends only on the ring and the trees.
struct TopoGraph {
  Ring ring;
  bool on_cards = false;
  bool through_host = true;  ///< No pair has p2p.
  std::array<Tree, 2> trees = double_binary_tree(ring);

  [[nodiscard]] int ranks() const { return ring.size(); }
  [[nodiscard]] int nodes() const { return static_cast<int>(ring.nodes().size()); }
  /// Through host memory every hop is written and read, where a direct plan writes a result once.
  [[nodiscard]] double host_traffic_factor() const {
    const double n = ranks();
    return through_host ? 4 * (n - 1) / (3 * n - 2) : 1;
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

/// What `twoshot` is on several sockets: each reduces its own ranks' data first.
Plan all_reduce_by_sockets(const Ring& ring, int rank);
Cost cost_by_sockets(const TopoGraph& topo);

// For one node.
std::span<const AlgorithmEntry> ring_algorithms();
std::span<const AlgorithmEntry> tree_algorithms();
std::span<const AlgorithmEntry> direct_algorithms();

// For two nodes or more.
std::span<const AlgorithmEntry> ring_algorithms_across_nodes();
std::span<const AlgorithmEntry> tree_algorithms_across_nodes();
std::span<const AlgorithmEntry> direct_algorithms_across_nodes();

/// Send and Recv, whose root is the peer.
std::span<const AlgorithmEntry> message_algorithms();

}  // namespace riser
