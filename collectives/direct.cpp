// Collectives in which every rank talks to every other, so that data crosses the bus once, or for a
// two-shot allreduce, twice.
//
// Each rank writes to its peers starting after itself, so that they do not all write to one card at
// once. Sums follow the sum order, which gives equal bits everywhere.
#include <algorithm>
#include <array>
#include <utility>

#include "collectives/algorithm.hpp"
#include "collectives/steps.hpp"

namespace riser {
namespace {

std::vector<int> peers_after(const Ring& ring, int rank) {
  std::vector<int> peers;
  for (int offset = 1; offset < ring.size(); ++offset)
    peers.push_back((rank + offset) % ring.size());
  return peers;
}

/// In the order in which their data arrives.
std::vector<int> peers_before(const Ring& ring, int rank) {
  const std::vector<int> peers = peers_after(ring, rank);
  return {peers.rbegin(), peers.rend()};
}

/// Reduces a block of this rank's input with what every other writes for `reader`. Gives the step
/// that has the result.
Step& add_sum(Plan& plan, const TopoGraph& topo, int rank, int reader, int lag, int block = 0) {
  const auto input_of = [&](const SumGroup& member) -> std::optional<Operand> {
    if (!member.is_rank()) return std::nullopt;
    return member.ranks.front() == rank ? kBuffer : QueueId{member.ranks.front(), reader};
  };
  for (Step& step : sum_steps(topo.sum_order, input_of)) {
    step.lag = lag;
    step.input_block = block;
    plan.steps.push_back(std::move(step));
  }
  plan.marks_inputs = true;
  plan.steps.back().finishes = true;
  return plan.steps.back();
}

std::vector<Operand> everyone_and_output(const Ring& ring, int rank) {
  if (ring.size() == 1) return {kBuffer};
  return {QueueId{rank, kEveryone}, kBuffer};
}

/// Sends every other rank its block of the input.
Plan scatter_blocks(const Ring& ring, int rank) {
  Plan plan;
  for (const int peer : peers_after(ring, rank)) {
    plan.steps.push_back({.sources = {kBuffer},
                          .targets = {QueueId{rank, peer}},
                          .input_block = peer,
                          .joins_previous = !plan.steps.empty()});
  }
  return plan;
}

/// Stores what every other rank writes for `reader` as its block of the output.
void gather_blocks(Plan& plan, const Ring& ring, int rank, int reader, int lag) {
  const std::size_t first = plan.steps.size();
  for (const int peer : peers_before(ring, rank)) {
    plan.steps.push_back({.sources = {QueueId{peer, reader}},
                          .targets = {kBuffer},
                          .lag = lag,
                          .output_block = peer,
                          .joins_previous = plan.steps.size() > first});
  }
}

Plan only_send(const QueueId& queue) {
  return {.steps = {{.sources = {kBuffer}, .targets = {queue}}}};
}
Plan only_receive(const QueueId& queue) {
  return {.steps = {{.sources = {queue}, .targets = {kBuffer}}}};
}

Step keep(int input_block, int output_block) {
  return {.sources = {kBuffer},
          .targets = {kBuffer},
          .input_block = input_block,
          .output_block = output_block};
}

/// A rank's place in a tree.
struct TreeLinks {
  int parent;
  std::vector<int> children;
  int depth;
};

constexpr int kHeapWidth = kMaxDirectRanks - 1;

int depth_in_heap(int index) {
  return index == 0 ? 0 : 1 + depth_in_heap((index - 1) / kHeapWidth);
}

/// In the tree that has `ranks` level by level.
TreeLinks links_in_heap(const std::vector<int>& ranks, int rank) {
  const auto index = static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin());
  const auto children_from = [&](int parent) {
    return ranks.begin() + std::min<std::ptrdiff_t>(parent * kHeapWidth + 1, std::ssize(ranks));
  };
  return {index == 0 ? kNoParent : ranks[(index - 1) / kHeapWidth],
          {children_from(index), children_from(index + 1)},
          depth_in_heap(index)};
}

/// Every rank publishes its input, and reduces all inputs.
Plan one_shot_all_reduce(const TopoGraph& topo, int rank, int /*root*/) {
  Plan plan = topo.ranks() > 1 ? only_send({rank, kEveryone}) : Plan{};
  add_sum(plan, topo, rank, kEveryone, 1);
  return plan;
}

/// Every rank reduces one part, and publishes it.
Plan two_shot_all_reduce(const TopoGraph& topo, int rank, int /*root*/) {
  const Ring& ring = topo.ring;
  Plan plan = scatter_blocks(ring, rank);
  Step& own = add_sum(plan, topo, rank, rank, 1, rank);
  own.targets = everyone_and_output(ring, rank);
  gather_blocks(plan, ring, rank, kEveryone, 2);
  // The message is one block, so what is a rank's block elsewhere is its part here. The small
  // kernels take a rank's place in the sum for the number of its part.
  for (Step& step : plan.steps) {
    step.part = topo.sum_order.place_of(std::exchange(step.input_block, 0) +
                                        std::exchange(step.output_block, 0));
  }
  plan.parts = ring.size();
  return with_lossy_queues(std::move(plan));
}

Plan broadcast(const TopoGraph& topo, int rank, int root) {
  if (rank != root) return only_receive({root, kEveryone});
  return {.steps = {{.sources = {kBuffer}, .targets = everyone_and_output(topo.ring, rank)}}};
}

Plan reduce(const TopoGraph& topo, int rank, int root) {
  Plan plan = rank != root ? only_send({rank, root}) : Plan{};
  if (rank == root) add_sum(plan, topo, rank, rank, 0);
  plan.marks_inputs = true;
  return with_lossy_queues(std::move(plan));
}

Plan gather(const TopoGraph& topo, int rank, int root) {
  if (rank != root) return only_send({rank, root});
  Plan plan{.steps = {keep(0, rank)}};
  gather_blocks(plan, topo.ring, rank, rank, 0);
  return plan;
}

Plan scatter(const TopoGraph& topo, int rank, int root) {
  if (rank != root) return only_receive({root, rank});
  Plan plan = scatter_blocks(topo.ring, rank);
  plan.steps.push_back(keep(rank, 0));
  return plan;
}

Plan all_gather(const TopoGraph& topo, int rank, int /*root*/) {
  Plan plan{.steps = {{.sources = {kBuffer},
                       .targets = everyone_and_output(topo.ring, rank),
                       .output_block = rank}}};
  gather_blocks(plan, topo.ring, rank, kEveryone, 1);
  return plan;
}

Plan reduce_scatter(const TopoGraph& topo, int rank, int /*root*/) {
  Plan plan = scatter_blocks(topo.ring, rank);
  add_sum(plan, topo, rank, rank, 1, rank);
  return with_lossy_queues(std::move(plan));
}

Plan all_to_all(const TopoGraph& topo, int rank, int /*root*/) {
  Plan plan = scatter_blocks(topo.ring, rank);
  plan.steps.push_back(keep(rank, rank));
  gather_blocks(plan, topo.ring, rank, rank, 1);
  return plan;
}

/// Every node publishes its sum, and reduces all sums, so data crosses the network once. A step
/// cannot keep its result for another, so a node's first rank publishes, and its last reduces. They
/// are the roots of two trees, each as wide as a step allows.
Plan one_crossing_all_reduce(const TopoGraph& topo, int rank, int /*root*/) {
  const std::vector<int>& node = topo.ring.node_of(rank);
  const TreeLinks up = links_in_heap(node, rank);
  const TreeLinks down = links_in_heap({node.rbegin(), node.rend()}, rank);
  Step sending = reduce_step(rank, up.parent, up.children);
  Step keeping = broadcast_step(rank, down.parent, down.children);
  if (rank == node.front()) {
    sending.targets.clear();
    sending.finishes = false;
    for (const std::vector<int>& other : topo.ring.nodes()) {
      if (other.back() != rank) sending.targets.emplace_back(QueueId{rank, other.back()});
    }
  }
  if (rank == node.back()) {
    keeping.sources.clear();
    keeping.finishes = true;
    for (const std::vector<int>& other : topo.ring.nodes())
      keeping.sources.push_back(other.front() == rank ? kBuffer : QueueId{other.front(), rank});
  }
  const int crossing = depth_in_heap(topo.ring.largest_node() - 1);
  PlanBuilder builder;
  builder.add(crossing - up.depth, 0, std::move(sending));
  builder.add(crossing + kChunksInFlight + down.depth, 0, std::move(keeping));
  return std::move(builder).plan(1);
}

/// To itself, a rank's send does the receive's work too.
Plan send(const TopoGraph& /*topo*/, int rank, int peer) {
  if (peer == rank) return {.steps = {keep(0, 0)}};
  return only_send({rank, peer, Traffic::point_to_point});
}

Plan receive(const TopoGraph& /*topo*/, int rank, int peer) {
  return peer == rank ? Plan{} : only_receive({peer, rank, Traffic::point_to_point});
}

/// One crossing, with a step for each peer.
double fanned_hop(const TopoGraph& topo) { return 1 + (topo.ranks() - 2) / 8.0; }

/// When all write to all, each rank of a group sends a block to each outside it.
double busiest_link(const TopoGraph& topo) {
  return topo.most_load([&](const SumGroup& group) {
    const auto inside = static_cast<double>(group.ranks.size());
    return inside * (topo.ranks() - inside);
  });
}

Cost one_shot(const TopoGraph& topo) { return {1, busiest_link(topo)}; }
Cost one_step(const TopoGraph& topo) { return {1, topo.ranks() - 1.0}; }
Cost fan(const TopoGraph& topo) { return {fanned_hop(topo), topo.ranks() - 1.0}; }

Cost exchange(const TopoGraph& topo) {
  return {fanned_hop(topo), busiest_link(topo) * topo.contention()};
}

Cost two_exchanges(const TopoGraph& topo) {
  const Cost one = exchange(topo);
  return {2 * one.hops, 2 * one.passes / topo.ranks()};
}

Cost one_copy(const TopoGraph& /*topo*/) { return {1, 1}; }

Cost publication(const TopoGraph& topo) {
  return topo.through_host ? one_copy(topo) : one_step(topo);
}

Cost one_crossing(const TopoGraph& topo) {
  const int largest = topo.ring.largest_node();
  const double others = topo.nodes() - 1;
  // A lone rank reads its input to send it, and again to add it. A CPU pays half a copy for that.
  const double rereading = largest == 1 && !topo.on_cards ? 0.5 : 0;
  return {2.0 * depth_in_heap(largest - 1), std::min(largest - 1, kHeapWidth) + others + rereading,
          1, others};
}

Cost exchange_across_nodes(const TopoGraph& topo) {
  Cost cost = fan(topo);
  cost.network_hops = 1;
  for (const std::vector<int>& node : topo.ring.nodes()) {
    const auto size = static_cast<double>(node.size());
    cost.network_passes = std::max(cost.network_passes, size * (topo.ranks() - size));
  }
  return cost;
}

/// Where there are several nodes, the peer is taken to be in another.
Cost message(const TopoGraph& topo) {
  return topo.nodes() == 1 ? one_copy(topo) : Cost{1, 1, 1, 1};
}

constexpr std::array kAlgorithms{
    AlgorithmEntry{Collective::all_reduce, Algorithm::oneshot, kMaxDirectRanks, one_shot_all_reduce,
                   one_shot},
    AlgorithmEntry{Collective::all_reduce, Algorithm::twoshot, kMaxDirectRanks, two_shot_all_reduce,
                   two_exchanges},
    AlgorithmEntry{Collective::broadcast, Algorithm::oneshot, kMaxDirectRanks, broadcast,
                   publication},
    AlgorithmEntry{Collective::reduce, Algorithm::oneshot, kMaxDirectRanks, reduce, one_step},
    AlgorithmEntry{Collective::gather, Algorithm::oneshot, kMaxRanks, gather, fan},
    AlgorithmEntry{Collective::scatter, Algorithm::oneshot, kMaxRanks, scatter, fan},
    AlgorithmEntry{Collective::all_gather, Algorithm::oneshot, kMaxDirectRanks, all_gather,
                   exchange},
    AlgorithmEntry{Collective::reduce_scatter, Algorithm::oneshot, kMaxDirectRanks, reduce_scatter,
                   exchange},
    AlgorithmEntry{Collective::all_to_all, Algorithm::oneshot, kMaxRanks, all_to_all, exchange},
};

/// Each further node would cost a rank up to two more eager queues.
constexpr int kMaxDirectNodes = 4;

constexpr std::array kAlgorithmsAcrossNodes{
    AlgorithmEntry{Collective::all_reduce, Algorithm::oneshot, kNoLimit, one_crossing_all_reduce,
                   one_crossing, kMaxDirectNodes},
    AlgorithmEntry{Collective::all_to_all, Algorithm::oneshot, kNoLimit, all_to_all,
                   exchange_across_nodes},
};

constexpr std::array kMessageAlgorithms{
    AlgorithmEntry{Collective::send, Algorithm::oneshot, kMaxRanks, send, message},
    AlgorithmEntry{Collective::recv, Algorithm::oneshot, kMaxRanks, receive, message},
};

}  // namespace

std::span<const AlgorithmEntry> direct_algorithms() { return kAlgorithms; }
std::span<const AlgorithmEntry> direct_algorithms_across_nodes() { return kAlgorithmsAcrossNodes; }
std::span<const AlgorithmEntry> message_algorithms() { return kMessageAlgorithms; }

}  // namespace riser
