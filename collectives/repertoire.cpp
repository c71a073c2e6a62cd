#include "collectives/repertoire.hpp"

#include <algorithm>

namespace riser {

std::vector<Recipe> all_recipes() {
  std::vector<Recipe> recipes;
  for (const auto family : {ring_recipes(), tree_recipes(), direct_recipes()}) {
    recipes.insert(recipes.end(), family.begin(), family.end());
  }
  return recipes;
}

Repertoire::Repertoire(const Ring& ring, int rank, std::optional<Algorithm> forced,
                       double bytes_per_hop)
    : bytes_per_hop_(bytes_per_hop) {
  for (const Collective collective : all_values<Collective>()) {
    std::vector<Recipe> recipes = all_recipes();
    std::erase_if(recipes, [&](const Recipe& recipe) {
      return recipe.collective != collective || ring.size() > recipe.max_ranks;
    });
    const auto wanted = std::ranges::find(recipes, forced, &Recipe::algorithm);
    if (wanted != recipes.end()) recipes = {*wanted};

    for (const Recipe& recipe : recipes) {
      candidates_[static_cast<std::size_t>(collective)].push_back(
          {recipe.algorithm, recipe.cost(ring.size()), plans_.size()});
      const int roots = has_root(collective) ? ring.size() : 1;
      for (int root = 0; root < roots; ++root) plans_.push_back(recipe.build(ring, rank, root));
    }
  }
}

Repertoire::Choice Repertoire::choose(Collective collective, std::uint64_t block_bytes,
                                      int root) const {
  const Candidate* best = nullptr;
  double least = 0;
  for (const Candidate& candidate : candidates_[static_cast<std::size_t>(collective)]) {
    const double modelled_bytes = candidate.cost.hops * bytes_per_hop_ +
                                  candidate.cost.passes * static_cast<double>(block_bytes);
    if (best != nullptr && modelled_bytes >= least) continue;
    best = &candidate;
    least = modelled_bytes;
  }
  return {best->algorithm, best->first_plan + (has_root(collective) ? root : 0)};
}

}  // namespace riser
