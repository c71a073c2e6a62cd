#include "comm/planner.hpp"

namespace riser {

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
               compression.operands()),
      op_sequences_(OpSequence::count(topo.ranks())),
      last_planned_(op_sequences_) {}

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
  for (Planned& last : last_planned_) last.call.reset();
}

const Job& Planner::prepare(const Call& call, Planned& last) {
  if (last.serves(call)) {
    validate_buffers(call, last.extents, on_card_);
    last.job.input = static_cast<const std::byte*>(call.input);
    last.job.output = static_cast<std::byte*>(call.output);
  } else {
    plan(call, last);
  }
  if (last.job.reach != Reach::node && on_card_) transports_.progress()->expect_work();
  return last.job;
}

[[gnu::noinline]] void Planner::plan(const Call& call, Planned& planned) {
  const Extents extents = validate_shape(call, rank_, program_.ranks());
  validate_buffers(call, extents, on_card_);
  const auto choice = compression_.choose(selector_, call);
  const Job job = program_.prepare(call, method_for(call, choice));
  if (job.reach == Reach::new_peers) open_queues_of(choice.plan);
  planned = {call, extents, job};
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
