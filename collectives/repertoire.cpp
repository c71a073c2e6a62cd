#include "collectives/repertoire.hpp"

#include <algorithm>

#include "plan/shape.hpp"

namespace riser {
namespace {

/// Estimates, of which only the product decides: a hop costs as much as 100 KB, or 4 KB.
struct LinkModel {
  double hop_seconds;
  double bytes_per_second;
};
constexpr LinkModel kCardLink{5e-6, 20e9};
constexpr LinkModel kHostLink{0.4e-6, 10e9};

/// Flagged words spare a hop its fences and its flush, and take twice the bytes.
constexpr double kFlaggedHop = 0.6;
constexpr double kFlaggedPasses = 2;
/// About what a card's lanes move in one round of flagged words.
constexpr std::uint64_t kMaxFlaggedBytes = 14 << 10;

bool has_plan_per_root(Collective collective) {
  return shape_of(collective).has_root() || is_message(collective);
}

}  // namespace

std::vector<Recipe> all_recipes() {
  std::vector<Recipe> recipes;
  for (const auto family : {direct_recipes(), ring_recipes(), tree_recipes()}) {
    recipes.insert(recipes.end(), family.begin(), family.end());
  }
  return recipes;
}

Repertoire::Repertoire(const Ring& ring, int rank, const Terrain& terrain,
                       const Settings& settings) {
  for (const Collective collective : all_values<Collective>()) {
    std::vector<Recipe> recipes = all_recipes();
    std::ranges::copy(message_recipes(), std::back_inserter(recipes));
    std::erase_if(recipes, [&](const Recipe& recipe) {
      return recipe.collective != collective || ring.size() > recipe.max_ranks;
    });
    const auto unwanted = [&](const Recipe& recipe) {
      return !settings.algorithms_for(collective).has(recipe.algorithm);
    };
    if (!std::ranges::all_of(recipes, unwanted)) std::erase_if(recipes, unwanted);

    for (const Recipe& recipe : recipes) {
      add(recipe, terrain, settings.protocols_for(collective));
      const int roots = has_plan_per_root(collective) ? ring.size() : 1;
      for (int root = 0; root < roots; ++root) {
        plans_.emplace_back(recipe.build(ring, rank, root)).takes_bias =
            collective == Collective::all_reduce;
      }
    }
  }
}

void Repertoire::add(const Recipe& recipe, const Terrain& terrain, Selection<Protocol> protocols) {
  const LinkModel link = terrain.on_cards ? kCardLink : kHostLink;
  const Cost cost = recipe.cost(terrain);
  const double fixed = cost.hops * link.hop_seconds;
  const double per_byte = cost.passes / link.bytes_per_second;
  auto& candidates = candidates_[static_cast<std::size_t>(recipe.collective)];

  // A CPU's caches are coherent, so its flag needs no fence, and flagged words would gain nothing.
  const bool flagged = terrain.on_cards && protocols.has(Protocol::flagged);
  const bool bulk = !flagged || protocols.has(Protocol::bulk);
  if (bulk) {
    candidates.push_back(
        {recipe.algorithm, Protocol::bulk, fixed, per_byte, UINT64_MAX, plans_.size()});
  }
  if (flagged) {
    candidates.push_back({recipe.algorithm, Protocol::flagged, kFlaggedHop * fixed,
                          kFlaggedPasses * per_byte, bulk ? kMaxFlaggedBytes : UINT64_MAX,
                          plans_.size()});
  }
}

Repertoire::Choice Repertoire::choose(Collective collective, std::uint64_t block_bytes,
                                      int root) const {
  const Candidate* best = nullptr;
  double least = 0;
  for (const Candidate& candidate : candidates_[static_cast<std::size_t>(collective)]) {
    const double seconds =
        candidate.fixed_seconds + candidate.seconds_per_byte * static_cast<double>(block_bytes);
    if (block_bytes > candidate.max_bytes || (best != nullptr && seconds >= least)) continue;
    best = &candidate;
    least = seconds;
  }
  if (best == nullptr) return {};
  return {best->algorithm, best->protocol,
          best->first_plan + (has_plan_per_root(collective) ? root : 0), least};
}

}  // namespace riser
