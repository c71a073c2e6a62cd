// Every rank receives from the one before it and sends to the one after it.
#include <array>

#include "collectives/algorithm.hpp"

namespace riser {
namespace {

QueueId incoming(const Ring& ring, int rank) { return {ring.previous(rank), rank}; }
QueueId outgoing(const Ring& ring, int rank) { return {rank, ring.next(rank)}; }

/// Each of n parts starts at another rank, collects contributions for one lap, and is handed out
/// on a second.
Plan all_reduce(const TopoGraph& topo, int rank, int /*root*/) {
  const Ring& ring = topo.ring;
  const int ranks = ring.size();
  const int last_hop = 2 * (ranks - 1);
  Plan plan{.parts = ranks, .steps = {}, .marks_inputs = true};
  for (int hop = 0; hop <= last_hop; ++hop) {
    Step& step = plan.steps.emplace_back();
    step.part = (ring.position_of(rank) - hop + 2 * ranks) % ranks;
    step.finishes = hop == ranks - 1;
    step.peer_inputs = hop == 1 ? 1 : 0;
    if (hop > 0) step.sources.emplace_back(incoming(ring, rank));
    if (hop < ranks) step.sources.push_back(kBuffer);
    if (hop < last_hop) step.targets.emplace_back(outgoing(ring, rank));
    if (hop >= ranks - 1) step.targets.push_back(kBuffer);
  }
  return plan;
}

Plan broadcast(const TopoGraph& topo, int rank, int root) {
  const Ring& ring = topo.ring;
  Step step;
  step.sources.push_back(rank == root ? kBuffer : incoming(ring, rank));
  if (ring.next(rank) != root) step.targets.emplace_back(outgoing(ring, rank));
  step.targets.push_back(kBuffer);
  return {.steps = {step}};
}

/// A rank passes on its own block, then those of the ranks behind it, nearest first.
Plan gather(const TopoGraph& topo, int rank, int root) {
  const Ring& ring = topo.ring;
  Plan plan;
  int origin = rank;
  do {
    plan.steps.push_back({.sources = {origin == rank ? kBuffer : incoming(ring, rank)},
                          .targets = {rank == root ? kBuffer : outgoing(ring, rank)},
                          .output_block = origin});
    origin = ring.previous(origin);
  } while (origin != root);
  return plan;
}

/// A chain that ends at the root.
Plan reduce(const TopoGraph& topo, int rank, int root) {
  const Ring& ring = topo.ring;
  Step step{.sources = {},
            .targets = {rank == root ? kBuffer : outgoing(ring, rank)},
            .finishes = rank == root,
            .peer_inputs = ring.previous(rank) == ring.next(root) && ring.size() > 1 ? 1U : 0U};
  if (ring.previous(rank) != root) step.sources.emplace_back(incoming(ring, rank));
  step.sources.push_back(kBuffer);
  return {.steps = {step}, .marks_inputs = true};
}

/// Each block goes round for one lap from its rank.
Plan all_gather(const TopoGraph& topo, int rank, int /*root*/) {
  const Ring& ring = topo.ring;
  Plan plan;
  for (int hop = 0; hop < ring.size(); ++hop) {
    Step& step = plan.steps.emplace_back();
    step.output_block = ring.at(ring.position_of(rank) - hop);
    step.sources.push_back(hop == 0 ? kBuffer : incoming(ring, rank));
    if (hop + 1 < ring.size()) step.targets.emplace_back(outgoing(ring, rank));
    step.targets.push_back(kBuffer);
  }
  return plan;
}

/// Each block collects contributions for one lap, which ends at its rank.
Plan reduce_scatter(const TopoGraph& topo, int rank, int /*root*/) {
  const Ring& ring = topo.ring;
  Plan plan{.steps = {}, .marks_inputs = true};
  for (int hop = 0; hop < ring.size(); ++hop) {
    Step& step = plan.steps.emplace_back();
    step.peer_inputs = hop == 1 ? 1 : 0;
    step.input_block = ring.at(ring.position_of(rank) - 1 - hop);
    step.finishes = step.input_block == rank;
    if (hop > 0) step.sources.emplace_back(incoming(ring, rank));
    step.sources.push_back(kBuffer);
    step.targets.push_back(step.finishes ? kBuffer : outgoing(ring, rank));
  }
  return plan;
}

Cost two_laps(const TopoGraph& topo) {
  const double others = topo.ranks() - 1;
  return {2 * others, 2 * others / topo.ranks() * topo.host_traffic_factor()};
}

Cost chain(const TopoGraph& topo) { return {topo.ranks() - 1.0, topo.host_traffic_factor()}; }

Cost lap_of_blocks(const TopoGraph& topo) {
  const double others = topo.ranks() - 1;
  return {others, others * topo.host_traffic_factor()};
}

constexpr std::array kAlgorithms{
    AlgorithmEntry{Collective::all_reduce, Algorithm::ring, kMaxRanks, all_reduce, two_laps},
    AlgorithmEntry{Collective::broadcast, Algorithm::ring, kMaxRanks, broadcast, chain},
    AlgorithmEntry{Collective::reduce, Algorithm::ring, kMaxRanks, reduce, chain},
    AlgorithmEntry{Collective::gather, Algorithm::ring, kMaxRanks, gather, lap_of_blocks},
    AlgorithmEntry{Collective::all_gather, Algorithm::ring, kMaxRanks, all_gather, lap_of_blocks},
    AlgorithmEntry{Collective::reduce_scatter, Algorithm::ring, kMaxRanks, reduce_scatter,
                   lap_of_blocks},
};

}  // namespace

std::span<const AlgorithmEntry> ring_algorithms() { return kAlgorithms; }

}  // namespace riser
