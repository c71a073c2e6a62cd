// A hop by p2p climbs to the part that both cards share, and one through host memory to the
// processor. A walk of the tree crosses each link once each way, which no ring can beat. But where
// only some pairs have p2p, another order may keep more hops below a shared link.
#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "topology/route.hpp"

namespace riser {
namespace {

/// For a link whose speed is unknown, and for what lies within the processors.
constexpr double kUsualGbs = 32;
/// Up to this many ranks, every ring is tried.
constexpr std::size_t kExhaustiveRanks = 8;
/// Beyond that, the search ends after costing this many hops. A count, so that all ranks agree.
constexpr std::size_t kSearchHops = 500'000;

class CostModel {
 public:
  /// Seconds per GB on the worst shared link; then hops through the host; then links crossed.
  using Cost = std::tuple<double, int, int>;

  explicit CostModel(const Topology& topology) : ranks_(topology.places.size()) {
    const auto branches = branches_of(topology);
    std::vector<int> sharers;
    for (std::size_t rank = 0; rank < ranks_; ++rank) {
      for (std::size_t depth = 0; depth < branches[rank].size(); ++depth) {
        const std::size_t link = branches[rank][depth];
        if (link == sharers.size()) {
          const double gbs = topology.places[rank].path[depth].gbs;
          sharers.push_back(0);
          seconds_.push_back(1 / (gbs > 0 ? gbs : kUsualGbs));
        }
        ++sharers[link];
      }
    }
    for (std::size_t writer = 0; writer < ranks_; ++writer) {
      for (std::size_t reader = 0; reader < ranks_; ++reader) {
        Hop& hop = hops_.emplace_back();
        hop.by_host = choose_link(topology, writer, reader, {}).transport == TransportKind::host;
        const auto cross = [&](std::size_t rank, std::size_t other, int direction) {
          for (std::size_t depth = 0; depth < branches[rank].size(); ++depth) {
            const int link = branches[rank][depth];
            const bool above_both =
                depth < branches[other].size() && branches[other][depth] == link;
            const bool to_memory = hop.by_host && is_pcie(topology.places[rank].path[depth].kind);
            if (sharers[link] > 1 && (!above_both || to_memory))
              hop.crossings.push_back(2 * link + direction);
          }
        };
        cross(writer, reader, 0);
        cross(reader, writer, 1);
      }
    }
  }

  [[nodiscard]] bool by_host(int writer, int reader) const { return hop(writer, reader).by_host; }

  Cost cost_of(const std::vector<int>& ring) {
    loads_.assign(2 * seconds_.size(), 0);
    auto [worst, by_host, crossings] = Cost{};
    int writer = ring.back();
    for (const int reader : ring) {
      const Hop& taken = hop(std::exchange(writer, reader), reader);
      by_host += taken.by_host ? 1 : 0;
      crossings += static_cast<int>(taken.crossings.size());
      for (const int way : taken.crossings)
        worst = std::max(worst, ++loads_[way] * seconds_[way / 2]);
    }
    return {worst, by_host, crossings};
  }

 private:
  struct Hop {
    bool by_host = false;
    std::vector<int> crossings;  ///< Of shared links: twice its number upwards, and one more down.
  };

  [[nodiscard]] const Hop& hop(int writer, int reader) const {
    return hops_[writer * ranks_ + reader];
  }

  std::size_t ranks_;
  std::vector<double> seconds_;  ///< Per GB, by link.
  std::vector<Hop> hops_;
  std::vector<int> loads_;
};

std::vector<int> best_of_all(CostModel& model, const std::vector<int>& walk) {
  std::vector<int> best = walk;
  CostModel::Cost least = model.cost_of(walk);
  std::vector<int> positions(walk.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::vector<int> ring(walk.size());
  while (std::next_permutation(positions.begin() + 1, positions.end())) {
    std::ranges::transform(positions, ring.begin(), [&](int position) { return walk[position]; });
    if (const auto cost = model.cost_of(ring); cost < least)
      std::tie(least, best) = std::tie(cost, ring);
  }
  return best;
}

/// Moves the ranks at either end of a hop through the host to better places, while that helps.
std::vector<int> improved(CostModel& model, std::vector<int> ring) {
  const std::size_t size = ring.size();
  CostModel::Cost least = model.cost_of(ring);
  std::size_t budget = kSearchHops / size;
  for (std::size_t from = 0, since_gain = 0; since_gain < size; from = (from + 1) % size) {
    ++since_gain;
    const int rank = ring[from];
    if (!model.by_host(ring[(from + size - 1) % size], rank) &&
        !model.by_host(rank, ring[(from + 1) % size])) {
      continue;
    }
    std::vector<int> moved = ring;
    std::erase(moved, rank);
    moved.insert(moved.begin(), rank);
    for (std::size_t to = 1; to < size; ++to) {
      if (budget-- == 0) return ring;
      std::swap(moved[to - 1], moved[to]);
      if (const auto cost = model.cost_of(moved); cost < least) {
        std::tie(least, ring) = std::tie(cost, moved);
        since_gain = 0;
      }
    }
  }
  return ring;
}

bool only_some_pairs_have_p2p(const Topology& topology) {
  const std::size_t ranks = topology.places.size();
  std::size_t allowed = 0;
  for (std::size_t writer = 0; writer < ranks; ++writer) {
    for (std::size_t reader = 0; reader < ranks; ++reader)
      allowed += writer != reader && topology.p2p_obstacles[writer][reader].empty() ? 1 : 0;
  }
  return allowed != 0 && allowed != ranks * (ranks - 1);
}

}  // namespace

std::vector<int> ring_order(const Topology& topology) {
  std::vector<int> walk(topology.places.size());
  std::iota(walk.begin(), walk.end(), 0);
  std::ranges::sort(walk, [&](int left, int right) {
    return std::tie(topology.places[left].path, left) <
           std::tie(topology.places[right].path, right);
  });
  if (!only_some_pairs_have_p2p(topology)) return walk;
  CostModel model(topology);
  return walk.size() <= kExhaustiveRanks ? best_of_all(model, walk) : improved(model, walk);
}

}  // namespace riser
