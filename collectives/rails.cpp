// Rings between nodes. Rail r is a ring of every node's r-th rank, and carries its share of the
// chunks. Inside a node, a chunk goes once round the node's own ring: it collects contributions on
// its way to the rail, or is handed out on its way from there. So it enters each node only once.
//
// On the plans' clock, a rail sends one chunk a period, which takes kChunksInFlight periods. That
// many strands of chunks go round in turns, so that a rank has others to pass on while it waits for
// one.
#include <algorithm>
#include <array>

#include "collectives/algorithm.hpp"
#include "collectives/steps.hpp"

namespace riser {
namespace {

/// More rails would cut a message into smaller chunks, for a link that these fill.
constexpr int kMaxRails = 4;

/// Ticks that a chunk takes inside a node. Each rail runs one tick ahead of the one before it, so
/// their chunks pass a rank kRailTicks apart. A queue thus holds at most one of each of four kinds:
/// the chunks of two stages, such as collecting and handing out, before and after the node's end.
constexpr int kHopTicks = 3;
constexpr int kRailTicks = kHopTicks + 1;

constexpr int wrap(int index, int size) { return (index % size + size) % size; }

/// A rank, by its node and its place there.
struct Position {
  int node;
  int index;
};

Position position_of(const Ring& ring, int rank) {
  const std::vector<int>& node = ring.node_of(rank);
  return {ring.site_of(rank).node, static_cast<int>(std::ranges::find(node, rank) - node.begin())};
}

/// One rank's steps along the rails.
class Rails {
 public:
  struct TimedStep {
    int time;
    Step step;
  };

  Rails(const Ring& ring, int rank)
      : ring_(ring), rank_(rank), position_(position_of(ring, rank)), node_(ring.node_of(rank)) {}

  [[nodiscard]] int count() const { return std::min(ring_.smallest_node(), kMaxRails); }
  [[nodiscard]] int nodes() const { return static_cast<int>(ring_.nodes().size()); }
  /// Periods from the first node to the last.
  [[nodiscard]] int lap() const { return (nodes() - 1) * kChunksInFlight; }
  [[nodiscard]] int ticks(int periods) const { return periods * count() * kRailTicks; }

  /// For a chunk that leaves the node after `end` at `period`, and gathers every contribution.
  [[nodiscard]] TimedStep toward(Position end, int rail, int period) const {
    const int hop = wrap(position_.node - end.node - 1, nodes());
    const Route route =
        route_at(rail, period, hop, (position_.node == end.node ? end.index : rail) + 1);
    std::array children{route.inner_from, route.outer_from};
    const int parent = route.inner_to != kNoParent ? route.inner_to : route.outer_to;
    return {route.time, reduce_step(rank_, parent, present(children))};
  }

  /// For a chunk that leaves the node of `origin` at `period`, and reaches every rank.
  [[nodiscard]] TimedStep from(Position origin, int rail, int period) const {
    const int hop = wrap(position_.node - origin.node, nodes());
    const Route route = route_at(rail, period, hop, hop == 0 ? origin.index : rail);
    std::array children{route.outer_to, route.inner_to};
    const int parent = route.inner_from != kNoParent ? route.inner_from : route.outer_from;
    return {route.time, broadcast_step(rank_, parent, present(children))};
  }

 private:
  /// When a chunk passes this rank, and the neighbours on its way, in the node and along the rail.
  struct Route {
    int time;
    int inner_from;
    int inner_to;
    int outer_from;
    int outer_to;
  };

  static std::span<const int> present(std::array<int, 2>& ranks) {
    return {ranks.begin(), std::ranges::remove(ranks, kNoParent).begin()};
  }

  /// This node is the chunk's `hop`-th, and its way round the node starts at index `first`.
  [[nodiscard]] Route route_at(int rail, int period, int hop, int first) const {
    const int size = static_cast<int>(node_.size());
    const int place = wrap(position_.index - first, size);
    const int past_rail = place - wrap(rail - first, size);
    const auto in_node = [&](int offset) { return node_[wrap(position_.index + offset, size)]; };
    const auto on_rail = [&](int offset) {
      return ring_.nodes()[wrap(position_.node + offset, nodes())][rail];
    };
    // The clock starts early enough for the longest way to a rail.
    const int start = (ring_.largest_node() - 1) * kHopTicks + count() - 1;
    return {.time = start + ticks(period + hop * kChunksInFlight) - rail + past_rail * kHopTicks,
            .inner_from = place > 0 ? in_node(-1) : kNoParent,
            .inner_to = place + 1 < size ? in_node(1) : kNoParent,
            .outer_from = past_rail == 0 && hop > 0 ? on_rail(-1) : kNoParent,
            .outer_to = past_rail == 0 && hop + 1 < nodes() ? on_rail(1) : kNoParent};
  }

  const Ring& ring_;
  int rank_;
  Position position_;
  const std::vector<int>& node_;
};

/// Rails::toward or Rails::from.
using Direction = Rails::TimedStep (Rails::*)(Position, int, int) const;

/// Each node finishes one part of every rail and strand, after a lap, and hands it out on a second.
Plan all_reduce(const TopoGraph& topo, int rank, int /*root*/) {
  const Rails rails(topo.ring, rank);
  PlanBuilder builder(rails.ticks(2 * rails.lap()));
  int part = 0;
  for (int strand = 0; strand < kChunksInFlight; ++strand) {
    for (int rail = 0; rail < rails.count(); ++rail) {
      // Neighbouring parts go to different nodes, which so share a short last round evenly.
      for (int node = 0; node < rails.nodes(); ++node) {
        auto up = rails.toward({node, rail}, rail, strand);
        auto down = rails.from({node, rail}, rail, strand + rails.lap());
        builder.add_up_and_down(part++, up.time, std::move(up.step), down.time,
                                std::move(down.step));
      }
    }
  }
  return std::move(builder).plan(part);
}

/// Broadcast or reduce: a chain of nodes, with one part for each rail.
template <Direction kDirection>
Plan chain(const TopoGraph& topo, int rank, int root) {
  const Rails rails(topo.ring, rank);
  const Position position = position_of(topo.ring, root);
  PlanBuilder builder(rails.ticks(1));
  for (int rail = 0; rail < rails.count(); ++rail) {
    auto [time, step] = (rails.*kDirection)(position, rail, 0);
    builder.add(time, rail, std::move(step));
  }
  return std::move(builder).plan(rails.count());
}

/// Allgather or reduce-scatter: such a chain for every rank's block. A node deals its blocks to the
/// rails in layers, each of which is a strand, and blocks are cut if that makes the strands even.
/// A layer takes its lap even if few nodes have blocks in it.
template <Direction kDirection, int Step::* kBlock>
Plan lap_of_blocks(const TopoGraph& topo, int rank, int /*root*/) {
  const Ring& ring = topo.ring;
  const Rails rails(ring, rank);
  const int layers = static_cast<int>(divide_up(ring.largest_node(), rails.count()));
  const int parts = layers % kChunksInFlight == 0 ? 1 : kChunksInFlight;
  const auto period_of = [&](int strand) {
    return strand / kChunksInFlight * rails.lap() + strand % kChunksInFlight;
  };
  PlanBuilder builder(rails.ticks(period_of(parts * layers)));
  for (int part = 0; part < parts; ++part) {
    for (int node = 0; node < rails.nodes(); ++node) {
      for (int index = 0; index < std::ssize(ring.nodes()[node]); ++index) {
        const int period = period_of(part * layers + index / rails.count());
        auto [time, step] = (rails.*kDirection)({node, index}, index % rails.count(), period);
        builder.add(time, part, std::move(step)).*kBlock = ring.nodes()[node][index];
      }
    }
  }
  return std::move(builder).plan(parts);
}

/// Inside a node a sum passes every rank, so only the network is lossy.
template <Plan (*kBuild)(const TopoGraph&, int, int)>
Plan lossy_between_nodes(const TopoGraph& topo, int rank, int root) {
  return with_lossy_queues(kBuild(topo, rank, root), &topo.ring);
}

Cost two_laps(const TopoGraph& topo) {
  return {.hops = 2.0 * (topo.ring.largest_node() - 1),
          .passes = 2.0 * (topo.ranks() - 1) / topo.ranks() * topo.host_traffic_factor(),
          .network_hops = 2.0 * (topo.nodes() - 1),
          .network_passes = 2.0 * (topo.nodes() - 1) / topo.nodes()};
}

Cost one_lap(const TopoGraph& topo) {
  return {.hops = 2.0 * (topo.ring.largest_node() - 1),
          .passes = topo.host_traffic_factor(),
          .network_hops = topo.nodes() - 1.0,
          .network_passes = 1};
}

Cost one_lap_each(const TopoGraph& topo) {
  Cost cost = one_lap(topo);
  cost.passes *= topo.ranks() - 1;
  cost.network_passes = topo.ranks() - topo.ring.smallest_node();
  return cost;
}

constexpr std::array kAlgorithms{
    AlgorithmEntry{Collective::all_reduce, Algorithm::ring, kNoLimit,
                   lossy_between_nodes<all_reduce>, two_laps},
    AlgorithmEntry{Collective::broadcast, Algorithm::ring, kNoLimit, chain<&Rails::from>, one_lap},
    AlgorithmEntry{Collective::reduce, Algorithm::ring, kNoLimit,
                   lossy_between_nodes<chain<&Rails::toward>>, one_lap},
    AlgorithmEntry{Collective::all_gather, Algorithm::ring, kNoLimit,
                   lap_of_blocks<&Rails::from, &Step::output_block>, one_lap_each},
    AlgorithmEntry{Collective::reduce_scatter, Algorithm::ring, kNoLimit,
                   lossy_between_nodes<lap_of_blocks<&Rails::toward, &Step::input_block>>,
                   one_lap_each},
};

}  // namespace

std::span<const AlgorithmEntry> ring_algorithms_across_nodes() { return kAlgorithms; }

}  // namespace riser
