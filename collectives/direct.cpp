// Collectives in which every rank talks to every other, so that data crosses the bus once.
#include <array>

#include "collectives/recipe.hpp"

namespace riser {
namespace {

/// Queue memory grows with the rank count, and a step has at most this many sources.
constexpr int kMaxDirectRanks = 8;

/// Every rank publishes its input and reduces all inputs in rank order, which gives equal bits.
Plan one_shot_all_reduce(const Ring& ring, int rank, int /*root*/) {
  Plan plan;
  if (ring.size() > 1) {
    plan.steps.push_back({.sources = {kBuffer}, .targets = {QueueId{rank, kEveryone}}});
  }
  Step reduce{.sources = {}, .targets = {kBuffer}, .lag = 1, .finishes = true};
  for (int peer = 0; peer < ring.size(); ++peer) {
    reduce.sources.push_back(peer == rank ? kBuffer : QueueId{peer, kEveryone});
  }
  plan.steps.push_back(reduce);
  return plan;
}

constexpr std::array kRecipes{
    Recipe{Collective::all_reduce, Algorithm::oneshot, kMaxDirectRanks, one_shot_all_reduce,
           [](int n) { return Cost{1, n - 1.0}; }},
};

}  // namespace

std::span<const Recipe> direct_recipes() { return kRecipes; }

}  // namespace riser
