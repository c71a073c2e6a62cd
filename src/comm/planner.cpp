#include "comm/planner.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "comm/channel_layout.hpp"
#include "exec/device/copy_staging.hpp"
#include "transports/net/net_transport.hpp"
#include "comm/routing.hpp"

namespace riser {
namespace {

std::vector<ccnuma::QueueSpec> specs_of(std::span<const QueueId> queues,
                                        const ChannelLayout& channels) {
  std::vector<ccnuma::QueueSpec> specs;
  for (const QueueId& queue : queues) specs.push_back(channels.spec_of(queue));
  return specs;
}

bool differ_only_in_buffers(const Call& one, const Call& other) {
  return one.collective == other.collective && one.count == other.count && one.type == other.type &&
         one.op == other.op && one.root == other.root && one.bias == other.bias && !one.factor &&
         !other.factor && one.intent == other.intent;
}

/// A local step shares the barrier.
std::uint64_t agree_on_random_number(Bootstrap& bootstrap, const std::function<void()>& step) {
  const auto draw = [&] {
    step();
    return std::to_string(random_number());
  };
  return std::stoull(bootstrap.gather_results(draw).front());
}

/// As in "oneshot (LL) from 1 B, twoshot from 65536 B".
std::string describe_choices(const std::vector<Preference>& ranges) {
  std::vector<std::string> texts(ranges.size());
  std::ranges::transform(ranges, texts.begin(), [](const Preference& range) {
    return formatted("{}{} from {} B", name_of(range.algorithm),
                     range.protocol == Protocol::ll ? " (LL)" : "",
                     std::max<std::uint64_t>(range.from_bytes, 1));
  });
  return join(texts, ", ");
}

}  // namespace

Dispatcher::Dispatcher(Bootstrap& bootstrap, const PeerTable& peer_table, const Settings& settings,
                       Journal& journal)
    : rank_(bootstrap.rank()),
      ranks_(bootstrap.size()),
      timeout_seconds_(settings.timeout_seconds),
      journal_(journal) {
  const bool on_card = peer_table.on_cards();
  hip::OwnedStream stream;
  Journal* card_journal = nullptr;
  bootstrap.all_succeed([&] {
    if (!on_card) return;
    kernels_ = std::make_unique<KernelModule>();
    stream = hip::create_stream();
    pinned_journal_ =
        hip::register_host_memory({reinterpret_cast<std::byte*>(&journal), Journal::bytes(ranks_)});
    card_journal = reinterpret_cast<Journal*>(hip::device_address(pinned_journal_.get()));
  });

  Topology topology = peer_table.survey(bootstrap);
  topology.p2p_level = settings.p2p_level;
  const Ring ring = ring_of(topology, peer_table.nodes());
  const bool one_node = peer_table.nodes().size() == 1;
  if (one_node) hardware_ = gather_hardware(bootstrap, peer_table, topology, settings);
  queues_ = node_queues(ring, rank_);
  layout_ = std::make_unique<ChannelLayout>(peer_table, settings, ring);
  const ccnuma::Geometry geometry = layout_->uniform();
  fabric_ = std::make_unique<Fabric>(
      bootstrap, std::move(topology),
      Fabric::Request{peer_table, specs_of(queues_, *layout_), geometry, settings, kernels_.get(),
                      stream.get(), card_journal});
  all_through_host_ = fabric_->p2p_pairs() == 0;
  const Profile tuned = settings.algorithm || ranks_ == 1 || !one_node
                            ? Profile()
                            : agree_on_profile(bootstrap, hardware_, fabric_->p2p_pairs());

  const std::uint64_t communicator = agree_on_random_number(bootstrap, [&] {
    selector_ = std::make_unique<AlgorithmSelector>(TopoGraph{ring, on_card, all_through_host_},
                                                    rank_, settings);
    selector_->prefer(tuned.preferences);
  });
  if (!one_node) {
    gateway_ = std::make_unique<Gateway>(
        bootstrap,
        Gateway::Request{peer_table, settings, *fabric_, selector_->standing_queues(), geometry});
  }
  bootstrap.all_succeed([&] {
    std::vector<ccnuma::QueueEnd> ends = fabric_->ends();
    if (gateway_) gateway_->add_ends(queues_, ends);
    program_ = std::make_unique<Program>(ranks_, selector_->plans(), queues_, std::move(ends));
    if (!on_card) return start_host_executor(peer_table, bootstrap.watchdog());
    device_ = std::make_unique<DeviceExecutor>(
        *program_, *kernels_,
        DeviceExecutor::Options{rank_, communicator, card_journal, &journal, timeout_seconds_,
                                settings.graph_mixing, !peer_table.all_mix_graphs()},
        stream.get());
  });
  if (const auto from = copy_engine_threshold(ranks_, settings, tuned.copy_engine_from_bytes);
      from && on_card && one_node) {
    staging_ = CopyStaging::start(
        bootstrap,
        {*from, card_journal, fabric_->numa_node(), *program_, *kernels_, timeout_seconds_},
        std::move(stream));
    if (staging_) device_->use_copies(staging_->schedule());
  }
  if (logs(LogLevel::info)) log_route(ring, !tuned.preferences.empty());
  if (rank_ == 0 && settings.topology_dump_file)
    dump_topology(*settings.topology_dump_file, peer_table, fabric_->topology());
}

Dispatcher::~Dispatcher() = default;

void Dispatcher::start_host_executor(const PeerTable& peer_table, Watchdog& watchdog) {
  host_ = std::make_unique<HostExecutor>(
      *program_, fabric_->windows(),
      HostExecutor::Options{rank_, &journal_, timeout_seconds_, peer_table.crowded(rank_),
                            layout_->uniform(), gateway_ ? &gateway_->proxy() : nullptr,
                            fabric_->spare_room(), &fabric_->heaps(),
                            [&watchdog](const Error& error) { watchdog.fail(error); }});
  revocation_ = watchdog.stop_on_failure(host_->loans().revocation());
}

void Dispatcher::log_route(const Ring& ring, bool tuned) const {
  if (rank_ == 0) {
    std::vector<std::string> order(ranks_);
    for (int position = 0; position < ranks_; ++position)
      order[position] = std::to_string(ring.at(position));
    log(LogLevel::info, "{} ranks on {}{}; ring {}", ranks_,
        device_ ? "cards" : formatted("the host ({})", simd_targets().front().name),
        gateway_ ? formatted(" in {} nodes", ring.nodes().size()) : "", join(order, " "));
    for (const auto& [collective, ranges] : selector_->choices_by_size()) {
      log(LogLevel::info, "{} takes the least {} time by {}", name_of(collective),
          tuned ? "measured" : "modelled", describe_choices(ranges));
    }
  }
  if (const Place& place = fabric_->topology().places[rank_]; device_ && place.numa != kUnknown) {
    log(LogLevel::info, "rank {} is nearest to NUMA node {}{}", rank_, place.numa,
        place.nic.empty() ? "" : " and NIC " + place.nic);
  }
  for (int peer = 0; device_ && peer < ranks_; ++peer) {
    if (peer == rank_ || ring.site_of(peer).node != ring.site_of(rank_).node) continue;
    const Link link = fabric_->link(rank_, peer);
    log(LogLevel::info, "rank {} to rank {} by {}: {}{}", rank_, peer, name_of(link.transport),
        link.reason,
        link.transport == TransportKind::p2p && fabric_->needs_flush(peer)
            ? ", and the path test shows that it needs the HDP flush"
            : "");
  }
}

std::size_t Dispatcher::vram_bytes() const {
  return device_ ? fabric_->vram_bytes() + device_->vram_bytes() : 0;
}

Program::Method Dispatcher::method_for(const Call& call,
                                       const AlgorithmSelector::Choice& choice) const {
  const auto parts = static_cast<std::uint32_t>(selector_->plans()[choice.plan].parts);
  return {choice.algorithm, choice.protocol, choice.plan,
          layout_->limits_for({call.collective, choice.algorithm, choice.protocol, parts,
                               call.block_bytes(), all_through_host_}),
          device_ != nullptr};
}

/// Programs repeat a call with other buffers, and planning is much of a small call's time.
const Job& Dispatcher::prepare(const Call& call) {
  if (last_call_ && differ_only_in_buffers(call, *last_call_)) {
    validate_buffers(call, last_extents_, device_ != nullptr);
    last_job_.input = static_cast<const std::byte*>(call.input);
    last_job_.output = static_cast<std::byte*>(call.output);
  } else {
    plan(call);
  }
  if (last_job_.reach != Reach::node && device_) gateway_->proxy().expect_work();
  return last_job_;
}

[[gnu::noinline]] void Dispatcher::plan(const Call& call) {
  const Extents extents = validate_shape(call, rank_, ranks_);
  validate_buffers(call, extents, device_ != nullptr);
  const auto choice = selector_->choose(call.collective, call.block_bytes(), call.root);
  const Job job = program_->prepare(call, method_for(call, choice));
  if (job.reach == Reach::new_peers) open_queues_of(choice.plan);
  last_job_ = job;
  last_extents_ = extents;
  last_call_ = call;
}

void Dispatcher::open_queues_of(std::size_t plan) {
  if (opened_plans_.contains(plan)) return;
  for (const std::uint32_t index : program_->ends_of(plan)) {
    const ccnuma::QueueEnd& end = program_->ends()[index];
    if (is_network(end.transport)) gateway_->open(queues_[end.queue]);
  }
  opened_plans_.insert(plan);
}

Dispatcher::Route Dispatcher::route_of(const Call& call) const {
  const auto choice = selector_->choose(call.collective, call.block_bytes(), call.root);
  const Job job = program_->prepare(call, method_for(call, choice));
  if (device_ && device_->has_copies_for(job)) {
    return {copy_engine_algorithm(ranks_),
            Protocol::simple,
            job.schedule.channels,
            {TransportKind::host},
            choice.modelled_seconds};
  }
  std::set<TransportKind> transports;
  for (const std::uint32_t index : program_->ends_of(choice.plan)) {
    const ccnuma::QueueEnd& end = program_->ends()[index];
    transports.insert(is_network(end.transport) ? gateway_->proxy().transport_to(end.peers.front())
                                                : end.transport);
  }
  return {choice.algorithm, choice.protocol, job.schedule.channels, std::move(transports),
          choice.modelled_seconds};
}

void Dispatcher::finish() const {
  if (device_) device_->finish();
  Timeout timeout(timeout_seconds_);
  if (const auto peer = gateway_ ? gateway_->proxy().drain(timeout) : std::nullopt) {
    fail(ErrorCode::remote,
         "rank {} waited {} s (RISER_TIMEOUT) for rank {} to take its last messages", rank_,
         timeout_seconds_, *peer);
  }
}

}  // namespace riser
