// Proofs of whole algorithms, and ranks in nodes to prove them on.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/names.hpp"
#include "collectives/algorithm.hpp"
#include "collectives/shape.hpp"
#include "tests/plan/verifier.hpp"

namespace riser::test {

/// `node_by_rank` may name the nodes in any way. A node of four or more has two sockets.
inline Ring ring_in_nodes(const std::vector<int>& node_by_rank) {
  std::vector<int> numbers(std::ranges::max(node_by_rank) + 1, -1);
  std::vector<std::vector<int>> nodes;
  for (int rank = 0; rank < std::ssize(node_by_rank); ++rank) {
    int& number = numbers[node_by_rank[rank]];
    if (number < 0) number = static_cast<int>(nodes.size());
    nodes.resize(std::max<std::size_t>(nodes.size(), number + 1));
    nodes[number].push_back(rank);
  }
  std::vector<int> order;
  std::vector<Site> sites(node_by_rank.size());
  for (int number = 0; number < std::ssize(nodes); ++number) {
    std::vector<int>& node = nodes[number];
    std::ranges::shuffle(node, std::mt19937(number));
    for (const int& rank : node) {
      const int socket = node.size() >= 4 && &rank - node.data() >= std::ssize(node) / 2 ? 1 : 0;
      sites[rank] = {{{socket, 0, false}}, {socket}, number};
      order.push_back(rank);
    }
  }
  return Ring(order, sites);
}

/// With a generator, the ranks are dealt to the nodes at random, and else node by node.
inline Ring nodes_of(const std::vector<int>& sizes, std::mt19937* random = nullptr) {
  std::vector<int> node_by_rank;
  for (int node = 0; node < std::ssize(sizes); ++node)
    node_by_rank.insert(node_by_rank.end(), sizes[node], node);
  if (random != nullptr) std::ranges::shuffle(node_by_rank, *random);
  return ring_in_nodes(node_by_rank);
}

/// Nodes of 1 to `largest` ranks.
inline Ring random_nodes(int ranks, int largest, std::mt19937& random) {
  std::vector<int> sizes;
  for (int left = ranks; left > 0; left -= sizes.back())
    sizes.push_back(std::min({left, ranks - 1, static_cast<int>(1 + random() % largest)}));
  return nodes_of(sizes, &random);
}

inline std::string sizes_of(const Ring& ring) {
  std::string text = "nodes of";
  for (const std::vector<int>& node : ring.nodes())
    text.append(" ").append(std::to_string(node.size()));
  return text;
}

enum class Messages : std::uint8_t {
  /// One chunk, and enough rounds to fill the pipeline and wrap every queue, ending ragged.
  short_and_long,
  /// Just long enough for an iteration to run every step.
  one_that_fills
};

inline testing::AssertionResult holds(const AlgorithmEntry& entry, const TopoGraph& topo, int root,
                                      Messages messages = Messages::short_and_long) {
  const Verifier plans(topo.ring, [&](int rank) { return entry.build(topo, rank, root); });
  const int filling = (plans.max_lag() + 1) * plans.parts();
  const int longest = filling + kMinQueueSlots * plans.parts() + plans.parts() / 2;
  for (const int chunks :
       messages == Messages::one_that_fills ? std::vector{filling} : std::vector{1, longest}) {
    // A plan that is right in place is right out of place, where it reads nothing it wrote.
    if (const auto flaw = plans.find_flaw({entry.collective, root, chunks, kMinQueueSlots, true})) {
      return testing::AssertionFailure()
             << *flaw << ", in " << name_of(entry.collective) << " by " << name_of(entry.algorithm)
             << " of " << chunks << " chunks, root " << root << ", on " << sizes_of(topo.ring);
    }
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult holds_for_every_root(const AlgorithmEntry& entry,
                                                     const TopoGraph& topo) {
  for (int root = 0; root < (shape_of(entry.collective).has_root() ? topo.ranks() : 1); ++root) {
    if (auto result = holds(entry, topo, root); !result) return result;
  }
  return testing::AssertionSuccess();
}

}  // namespace riser::test
