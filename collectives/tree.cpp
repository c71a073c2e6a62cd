// Collectives over trees, each of which carries one of a round's parts.
//
// A step lags by its distance from where its data starts, so a chunk sent in one iteration is
// received in the next, or a little later over the network, and every level works at once. A pair
// of ranks that are neighbours in several trees shares one queue, on which the first tree's chunk
// always goes first.
#include <algorithm>
#include <array>

#include "collectives/algorithm.hpp"
#include "collectives/double_tree.hpp"
#include "collectives/steps.hpp"

namespace riser {
namespace {

Step step_up(const Tree& tree, int rank) {
  const std::vector<int> children = tree.children(rank);
  Step step = reduce_step(rank, tree.parent(rank), children);
  for (std::size_t i = 0; i < children.size(); ++i)
    step.peer_inputs |= tree.degree(children[i]) == 1 ? 1U << i : 0;
  return step;
}

Step step_down(const Tree& tree, int rank) {
  return broadcast_step(rank, tree.parent(rank), tree.children(rank));
}

Plan all_reduce(const TopoGraph& topo, int rank, int /*root*/) {
  PlanBuilder builder;
  int part = 0;
  for (const Tree& tree : topo.trees) {
    builder.add_up_and_down(part++, tree.height() - tree.depth(rank), step_up(tree, rank),
                            tree.height() + tree.depth(rank), step_down(tree, rank));
  }
  Plan plan = std::move(builder).plan(part);
  plan.marks_inputs = true;
  return plan;
}

/// The blocks go up one after another, and each comes down only the way to its owner.
Plan reduce_scatter(const TopoGraph& topo, int rank, int /*root*/) {
  const Tree& tree = topo.trees.front();
  const int height = tree.height();
  const int depth = tree.depth(rank);
  std::vector<Operand> ways(topo.ranks());
  for (const auto& [owner, child] : tree.descendants(rank)) ways[owner] = QueueId{rank, child};
  PlanBuilder builder(topo.ranks());
  for (int block = 0; block < topo.ranks(); ++block) {
    Step up = step_up(tree, rank);
    up.input_block = block;
    if (ways[block] || block == rank) {
      builder.add_up_and_down(0, block + height - depth, std::move(up), block + height + depth,
                              {.sources = step_down(tree, rank).sources, .targets = {ways[block]}});
    } else {
      builder.add(block + height - depth, 0, std::move(up));
    }
  }
  Plan plan = std::move(builder).plan(1);
  plan.marks_inputs = true;
  return plan;
}

Plan reduce(const TopoGraph& topo, int rank, int root) {
  PlanBuilder builder;
  int part = 0;
  for (const Tree& each : topo.trees) {
    const Tree tree = each.rooted_at(root);
    builder.add(tree.height() - tree.depth(rank), part++, step_up(tree, rank));
  }
  Plan plan = std::move(builder).plan(part);
  plan.marks_inputs = true;
  return plan;
}

Plan broadcast(const TopoGraph& topo, int rank, int root) {
  PlanBuilder builder;
  int part = 0;
  for (const Tree& each : topo.trees) {
    const Tree tree = each.rooted_at(root);
    builder.add(tree.depth(rank), part++, step_down(tree, rank));
  }
  return std::move(builder).plan(part);
}

/// Every block crosses the root's link, so a second tree would gain nothing. Breadth-first order
/// within a subtree is the same seen from any ancestor, so writers and readers agree on it.
Plan gather(const TopoGraph& topo, int rank, int root) {
  const Tree tree = topo.trees[0].rooted_at(root);
  const Operand up = rank == root ? kBuffer : QueueId{rank, tree.parent(rank)};
  Plan plan{.steps = {{.sources = {kBuffer}, .targets = {up}, .output_block = rank}}};
  for (const auto& [origin, child] : tree.descendants(rank))
    plan.steps.push_back(
        {.sources = {QueueId{child, rank}}, .targets = {up}, .output_block = origin});
  return plan;
}

/// A gather, with every block going the other way.
Plan scatter(const TopoGraph& topo, int rank, int root) {
  Plan plan = gather(topo, rank, root);
  for (Step& step : plan.steps) {
    std::swap(step.sources, step.targets);
    std::swap(step.input_block, step.output_block);
    for (Operand* operand : {&step.sources.front(), &step.targets.front()}) {
      if (*operand) *operand = QueueId{(*operand)->reader, (*operand)->writer};
    }
  }
  return plan;
}

/// In messages each way, since every edge carries its tree's part up and then down.
double busiest_rank(std::span<const Tree> trees, int ranks) {
  int most = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    int edges = 0;
    for (const Tree& tree : trees) edges += tree.degree(rank);
    most = std::max(most, edges);
  }
  return most / static_cast<double>(trees.size());
}

/// Up and down again.
Cost both_ways(const TopoGraph& topo) {
  const std::vector<Tree>& trees = topo.trees;
  Cost cost{0, std::max(busiest_rank(trees, topo.ranks()), 2.0) * topo.host_traffic_factor()};
  std::vector<int> node_edges(topo.nodes());
  for (const Tree& tree : trees) {
    for (int rank = 0; rank < topo.ranks(); ++rank) {
      Cost way{0, 0};
      for (int at = rank, up = tree.parent(at); up != kNoParent; at = up, up = tree.parent(up)) {
        const bool crosses = crosses_nodes({at, up}, topo.ring);
        (crosses ? way.network_hops : way.hops) += 2;
        if (!crosses || at != rank) continue;
        for (const int end : {at, up}) ++node_edges[topo.ring.site_of(end).node];
      }
      cost.hops = std::max(cost.hops, way.hops);
      cost.network_hops = std::max(cost.network_hops, way.network_hops);
    }
  }
  cost.network_passes = std::ranges::max(node_edges) / static_cast<double>(trees.size());
  return cost;
}

Cost both_ways_by_block(const TopoGraph& topo) {
  Cost cost = both_ways(topo);
  cost.passes *= topo.ranks();
  cost.network_passes *= topo.ranks();
  return cost;
}

/// From an arbitrary root, the farthest rank is up to twice the height away.
Cost one_way(const TopoGraph& topo) {
  Cost cost = both_ways(topo);
  cost.hops = std::min(topo.ranks() - 1.0, 0.75 * cost.hops);
  cost.network_hops = std::min(topo.nodes() - 1.0, 0.75 * cost.network_hops);
  return cost;
}

Cost gathering(const TopoGraph& topo) {
  Cost cost = one_way(topo);
  cost.passes = topo.ranks() - 1;
  cost.network_passes = topo.ranks() - topo.ring.smallest_node();
  return cost;
}

constexpr std::array kAlgorithms{
    AlgorithmEntry{Collective::all_reduce, Algorithm::tree, kMaxRanks, all_reduce, both_ways},
    AlgorithmEntry{Collective::broadcast, Algorithm::tree, kMaxRanks, broadcast, one_way},
    AlgorithmEntry{Collective::reduce, Algorithm::tree, kMaxRanks, reduce, one_way},
    AlgorithmEntry{Collective::gather, Algorithm::tree, kMaxRanks, gather, gathering},
};

constexpr std::array kAlgorithmsAcrossNodes{
    AlgorithmEntry{Collective::all_reduce, Algorithm::tree, kNoLimit, all_reduce, both_ways},
    AlgorithmEntry{Collective::broadcast, Algorithm::tree, kNoLimit, broadcast, one_way},
    AlgorithmEntry{Collective::reduce, Algorithm::tree, kNoLimit, reduce, one_way},
    AlgorithmEntry{Collective::gather, Algorithm::tree, kNoLimit, gather, gathering},
    AlgorithmEntry{Collective::scatter, Algorithm::tree, kNoLimit, scatter, gathering},
};

constexpr AlgorithmEntry kReduceScatter{Collective::reduce_scatter, Algorithm::tree, kNoLimit,
                                        reduce_scatter, both_ways_by_block};

}  // namespace

const AlgorithmEntry& tree_reduce_scatter() { return kReduceScatter; }
std::span<const AlgorithmEntry> tree_algorithms() { return kAlgorithms; }
std::span<const AlgorithmEntry> tree_algorithms_across_nodes() { return kAlgorithmsAcrossNodes; }

}  // namespace riser
