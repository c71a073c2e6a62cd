#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/names.hpp"
#include "collectives/recipe.hpp"

namespace riser {

/// Every algorithm of every collective.
std::vector<Recipe> all_recipes();

constexpr bool has_root(Collective collective) { return collective != Collective::all_reduce; }

/// All the plans that one rank may run, and the choice among them. The choice depends only on
/// values that all ranks share, since a disagreement would be a hang.
class Repertoire {
 public:
  struct Choice {
    Algorithm algorithm;
    std::size_t plan;  ///< An index into plans().
  };

  /// `bytes_per_hop` is what a link moves in one hop's latency. A collective that has the `forced`
  /// algorithm uses no other.
  Repertoire(const Ring& ring, int rank, std::optional<Algorithm> forced, double bytes_per_hop);

  [[nodiscard]] const std::vector<Plan>& plans() const { return plans_; }
  [[nodiscard]] Choice choose(Collective collective, std::uint64_t block_bytes, int root) const;

 private:
  struct Candidate {
    Algorithm algorithm;
    Cost cost;
    std::size_t first_plan;  ///< A rooted collective has one plan per root.
  };

  double bytes_per_hop_;
  std::vector<Plan> plans_;
  std::array<std::vector<Candidate>, kValueCount<Collective>> candidates_;
};

}  // namespace riser
