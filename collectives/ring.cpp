// Every rank receives from the one before it and sends to the one after it.
#include <array>

#include "collectives/recipe.hpp"

namespace riser {
namespace {

QueueId incoming(const Ring& ring, int rank) { return {ring.previous(rank), rank}; }
QueueId outgoing(const Ring& ring, int rank) { return {rank, ring.next(rank)}; }

/// Each of n parts starts at another rank, collects contributions for one lap, and is handed out
/// on a second.
Plan all_reduce(const Ring& ring, int rank, int /*root*/) {
  const int ranks = ring.size();
  const int last_hop = 2 * (ranks - 1);
  Plan plan{.parts = ranks, .steps = {}};
  for (int hop = 0; hop <= last_hop; ++hop) {
    Step& step = plan.steps.emplace_back();
    step.part = (ring.position_of(rank) - hop + 2 * ranks) % ranks;
    step.finishes = hop == ranks - 1;
    if (hop > 0) step.sources.emplace_back(incoming(ring, rank));
    if (hop < ranks) step.sources.push_back(kBuffer);
    if (hop < last_hop) step.targets.emplace_back(outgoing(ring, rank));
    if (hop >= ranks - 1) step.targets.push_back(kBuffer);
  }
  return plan;
}

Plan broadcast(const Ring& ring, int rank, int root) {
  Step step;
  step.sources.push_back(rank == root ? kBuffer : incoming(ring, rank));
  if (ring.next(rank) != root) step.targets.emplace_back(outgoing(ring, rank));
  step.targets.push_back(kBuffer);
  return {.steps = {step}};
}

/// A rank passes on its own block, then those of the ranks behind it, nearest first.
Plan gather(const Ring& ring, int rank, int root) {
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

constexpr std::array kRecipes{
    Recipe{Collective::all_reduce, Algorithm::ring, kMaxRanks, all_reduce,
           [](int n) { return Cost{2.0 * (n - 1), 2.0 * (n - 1) / n}; }},
    Recipe{Collective::broadcast, Algorithm::ring, kMaxRanks, broadcast,
           [](int n) { return Cost{n - 1.0, 1}; }},
    Recipe{Collective::gather, Algorithm::ring, kMaxRanks, gather,
           [](int n) { return Cost{n - 1.0, n - 1.0}; }},
};

}  // namespace

std::span<const Recipe> ring_recipes() { return kRecipes; }

}  // namespace riser
