#include "comm/planner.hpp"

namespace riser {
namespace {

bool differ_only_in_buffers(const Call& one, const Call& other) {
  return one.collective == other.collective && one.count == other.count && one.type == other.type &&
         one.op == other.op && one.root == other.root && one.bias == other.bias && !one.factor &&
         !other.factor && one.intent == other.intent;
}

}  // namespace

Planner::Planner(int rank, const TopoGraph& topo, AlgorithmSelector selector, ChannelLayout layout,
                 Compression compression, const Transports& transports, Connections connections)
    : rank_(rank),
      on_card_(topo.on_cards),
      all_through_host_(topo.through_host),
      selector_(std::move(selector)),
      layout_(std::move(layout)),
      compression_(compression),
      transports_(transports),
      queues_(std::move(connections.queues)),
      program_(topo.ranks(), selector_.plans(), queues_, std::move(connections.ends),
               compression.operands()) {}

Program::Method Planner::method_for(const Call& call, const Compression::Choice& choice) const {
  const auto parts = static_cast<std::uint32_t>(selector_.plans()[choice.plan].parts);
  ChunkLimits limits = layout_.limits_for({call.collective, choice.algorithm, choice.protocol,
                                           parts, call.block_bytes(), all_through_host_});
  if (choice.most_channels != 0)
    limits.max_channels = std::min(limits.max_channels, choice.most_channels);
  return {choice.algorithm, choice.protocol, choice.plan, limits, on_card_, choice.codec};
}

void Planner::prefer(const Preferences& preferences) {
  selector_.prefer(preferences);
  last_call_.reset();
}

/// Programs repeat a call with other buffers, and planning is much of a small call's time.
const Job& Planner::prepare(const Call& call) {
  if (last_call_ && differ_only_in_buffers(call, *last_call_)) {
    validate_buffers(call, last_extents_, on_card_);
    last_job_.input = static_cast<const std::byte*>(call.input);
    last_job_.output = static_cast<std::byte*>(call.output);
  } else {
    plan(call);
  }
  if (last_job_.reach != Reach::node && on_card_) transports_.progress()->expect_work();
  return last_job_;
}

[[gnu::noinline]] void Planner::plan(const Call& call) {
  const Extents extents = validate_shape(call, rank_, program_.ranks());
  validate_buffers(call, extents, on_card_);
  const auto choice = compression_.choose(selector_, call);
  const Job job = program_.prepare(call, method_for(call, choice));
  if (job.reach == Reach::new_peers) open_queues_of(choice.plan);
  last_job_ = job;
  last_extents_ = extents;
  last_call_ = call;
}

void Planner::open_queues_of(std::size_t plan) {
  if (opened_plans_.contains(plan)) return;
  for (const std::uint32_t index : program_.ends_of(plan)) {
    const ccnuma::QueueEnd& end = program_.ends()[index];
    transport_of(end).open(queues_[end.queue]);
  }
  opened_plans_.insert(plan);
}

Transport& Planner::transport_of(const ccnuma::QueueEnd& end) const {
  const int peer = end.peers.front();
  return end.writes ? transports_.between(rank_, peer) : transports_.between(peer, rank_);
}

std::pair<Route, Job> Planner::route_of(const Call& call) const {
  const auto choice = compression_.choose(selector_, call);
  const Job job = program_.prepare(call, method_for(call, choice));
  Route route{choice.algorithm,        choice.protocol, job.schedule.channels,         {},
              choice.modelled_seconds, job.codec,       program_.plain_bytes_sent(job)};
  for (const std::uint32_t index : program_.ends_of(choice.plan)) {
    const ccnuma::QueueEnd& end = program_.ends()[index];
    route.transports.insert(transport_of(end).kind(end.peers.front()));
  }
  return {std::move(route), job};
}

}  // namespace riser
