#include "collectives/repertoire.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "plan/shape.hpp"

namespace riser {
namespace {

/// Estimates. In one box only the product decides: a hop costs as much as 120 KB, or 4 KB.
struct LinkModel {
  double hop_seconds;
  double bytes_per_second;
};
constexpr LinkModel kCardLink{6e-6, 20e9};
constexpr LinkModel kHostLink{0.4e-6, 10e9};
constexpr LinkModel kNetworkLink{25e-6, 3e9};

/// Flagged words spare a hop its fences, its barriers and the round trip between flag and payload,
/// and take twice the bytes.
constexpr double kFlaggedHop = 0.15;
constexpr double kFlaggedPasses = 2;
/// What the flagged lanes of a Send move in one round. A longer one would wait for its Recv sooner.
constexpr std::uint64_t kMaxFlaggedMessageBytes = 14 << 10;

bool has_plan_per_root(Collective collective) {
  return shape_of(collective).has_root() || is_message(collective);
}

void add_network_queues(std::set<QueueId>& queues, const Plan& plan, const Ring& ring) {
  for (const Step& step : plan.steps) {
    for (const auto* operands : {&step.sources, &step.targets}) {
      for (const Operand& operand : *operands) {
        if (operand && crosses_boxes(*operand, ring)) queues.insert(*operand);
      }
    }
  }
}

std::vector<Recipe> joined(std::initializer_list<std::span<const Recipe>> families) {
  std::vector<Recipe> recipes;
  for (const auto family : families) recipes.insert(recipes.end(), family.begin(), family.end());
  return recipes;
}

}  // namespace

std::vector<Recipe> all_recipes() {
  return joined({direct_recipes(), ring_recipes(), tree_recipes()});
}

std::vector<Recipe> recipes_for(const Ring& ring) {
  const auto boxes = std::ssize(ring.boxes());
  std::vector<Recipe> recipes =
      boxes == 1 ? all_recipes()
                 : joined({direct_recipes_across_boxes(), ring_recipes_across_boxes(),
                           tree_recipes_across_boxes()});
  std::erase_if(recipes, [&](const Recipe& recipe) {
    return ring.size() > recipe.max_ranks || boxes > recipe.max_boxes;
  });
  return recipes;
}

Repertoire::Repertoire(const Terrain& terrain, int rank, const Settings& settings) {
  const Ring& ring = terrain.ring;
  const std::vector<Recipe> offered = joined({recipes_for(ring), message_recipes()});
  for (const Collective collective : all_values<Collective>()) {
    std::vector<Recipe> recipes = offered;
    std::erase_if(recipes, [&](const Recipe& recipe) { return recipe.collective != collective; });
    const auto unwanted = [&](const Recipe& recipe) {
      return !settings.algorithms_for(collective).has(recipe.algorithm);
    };
    if (!std::ranges::all_of(recipes, unwanted)) std::erase_if(recipes, unwanted);

    for (const Recipe& recipe : recipes) {
      add(recipe, terrain, settings.protocols_for(collective));
      const int roots = has_plan_per_root(collective) ? ring.size() : 1;
      for (int root = 0; root < roots; ++root) {
        plans_.emplace_back(recipe.build(terrain, rank, root)).takes_bias =
            collective == Collective::all_reduce;
        if (terrain.boxes() > 1 && collective != Collective::all_to_all && !is_message(collective))
          add_network_queues(standing_queues_, plans_.back(), ring);
      }
    }
  }
}

void Repertoire::add(const Recipe& recipe, const Terrain& terrain, Selection<Protocol> protocols) {
  const LinkModel link = terrain.on_cards ? kCardLink : kHostLink;
  const Cost cost = recipe.cost(terrain);
  const double fixed = cost.hops * link.hop_seconds + cost.network_hops * kNetworkLink.hop_seconds;
  const double per_byte =
      cost.passes / link.bytes_per_second + cost.network_passes / kNetworkLink.bytes_per_second;
  auto& candidates = candidates_[static_cast<std::size_t>(recipe.collective)];

  // A CPU's caches are coherent, so its flag needs no fence, and flagged words would gain nothing.
  // The network carries whole slots.
  const bool flagged = terrain.on_cards && terrain.boxes() == 1 && protocols.has(Protocol::flagged);
  const bool bulk = !flagged || protocols.has(Protocol::bulk);
  if (bulk) {
    candidates.push_back(
        {recipe.algorithm, Protocol::bulk, fixed, per_byte, UINT64_MAX, plans_.size()});
  }
  if (flagged) {
    const std::uint64_t most =
        is_message(recipe.collective) ? kMaxFlaggedMessageBytes : kMaxFlaggedBytes;
    candidates.push_back({recipe.algorithm, Protocol::flagged, kFlaggedHop * fixed,
                          kFlaggedPasses * per_byte, bulk ? most : UINT64_MAX, plans_.size()});
  }
}

void Repertoire::prefer(const Preferences& preferences) {
  for (const auto& [collective, ranges] : preferences)
    preferences_[static_cast<std::size_t>(collective)] = ranges;
}

const Repertoire::Candidate* Repertoire::preferred(Collective collective,
                                                   std::uint64_t block_bytes) const {
  const auto& ranges = preferences_[static_cast<std::size_t>(collective)];
  const auto after = std::ranges::upper_bound(ranges, block_bytes, {}, &Preference::from_bytes);
  if (after == ranges.begin()) return nullptr;
  for (const Candidate& candidate : candidates_[static_cast<std::size_t>(collective)]) {
    if (candidate.algorithm == after[-1].algorithm && candidate.protocol == after[-1].protocol)
      return &candidate;
  }
  return nullptr;
}

Repertoire::Choice Repertoire::choose(Collective collective, std::uint64_t block_bytes,
                                      int root) const {
  const Candidate* best = preferred(collective, block_bytes);
  if (best == nullptr) {
    for (const Candidate& candidate : candidates_[static_cast<std::size_t>(collective)]) {
      if (block_bytes > candidate.max_bytes) continue;
      if (best == nullptr || candidate.seconds(block_bytes) < best->seconds(block_bytes))
        best = &candidate;
    }
  }
  if (best == nullptr) return {};
  return {best->algorithm, best->protocol,
          best->first_plan + (has_plan_per_root(collective) ? root : 0),
          best->seconds(block_bytes)};
}

Preferences Repertoire::choices_by_size() const {
  constexpr std::uint64_t kLargest = std::uint64_t{1} << 40;
  Preferences choices;
  for (const Collective collective : all_values<Collective>()) {
    if (is_message(collective) || candidates_[static_cast<std::size_t>(collective)].empty())
      continue;
    const auto at = [&](std::uint64_t bytes) {
      const Choice choice = choose(collective, bytes, 0);
      return Preference{bytes, choice.algorithm, choice.protocol};
    };
    // Between two of these the modelled times are straight lines, so a way that loses stays lost.
    std::set<std::uint64_t> ends{kMaxFlaggedBytes, kMaxFlaggedBytes + 1, kLargest};
    for (const Preference& range : preferences_[static_cast<std::size_t>(collective)]) {
      if (range.from_bytes > 0) ends.insert({range.from_bytes - 1, range.from_bytes});
    }
    std::vector<Preference> ranges{at(0)};
    const auto unchanged_at = [&](std::uint64_t bytes) {
      return at(bytes) == Preference{bytes, ranges.back().algorithm, ranges.back().protocol};
    };
    std::uint64_t known = 0;
    for (const std::uint64_t end : ends) {
      while (!unchanged_at(end)) {
        std::uint64_t changed = end;
        while (changed - known > 1) {
          const std::uint64_t middle = std::midpoint(known, changed);
          (unchanged_at(middle) ? known : changed) = middle;
        }
        ranges.push_back(at(known = changed));
      }
      known = end;
    }
    choices[collective] = ranges;
  }
  return choices;
}

}  // namespace riser
