#pragma once

#include <span>

#include "base/vocabulary.hpp"
#include "plan/plan.hpp"

namespace riser {

/// A modelled time: `hops` latencies, plus `passes` messages over the busiest link.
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
  Cost (*cost)(int ranks);
};

std::span<const Recipe> ring_recipes();
std::span<const Recipe> tree_recipes();
std::span<const Recipe> direct_recipes();

}  // namespace riser
