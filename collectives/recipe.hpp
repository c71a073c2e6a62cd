#pragma once

#include <span>

#include "base/vocabulary.hpp"
#include "plan/plan.hpp"

namespace riser {

/// What the cost of an algorithm depends on.
struct Terrain {
  Ring ring;
  bool on_cards;
  bool through_host;  ///< No pair has p2p.

  [[nodiscard]] int ranks() const { return ring.size(); }
  /// Through host memory every hop is written and read, where a direct plan writes a result once.
  [[nodiscard]] double rewriting() const {
    const double n = ranks();
    return through_host ? 4 * (n - 1) / (3 * n - 2) : 1;
  }
};

/// A modelled time: `hops` latencies, plus `passes` blocks over the busiest link.
struct Cost {
  double hops;
  double passes;
};

/// One algorithm for one collective.
struct Recipe {
  Collective collective;
  Algorithm algorithm;
  int max_ranks;
  Plan (*build)(const Ring& ring, int rank, int root);
  Cost (*cost)(const Terrain& terrain);
};

/// What `twoshot` is on several sockets: each reduces its own ranks' data first.
Plan all_reduce_by_sockets(const Ring& ring, int rank);
Cost cost_by_sockets(const Terrain& terrain);

std::span<const Recipe> ring_recipes();
std::span<const Recipe> tree_recipes();
std::span<const Recipe> direct_recipes();
/// Send and Recv, whose root is the peer.
std::span<const Recipe> message_recipes();

}  // namespace riser
