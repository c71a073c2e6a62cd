// The stages of a communicator's start, after its ranks have joined.
#include <algorithm>

#include "base/log.hpp"
#include "comm/calibration/profiles.hpp"
#include "comm/comm.hpp"
#include "comm/routing.hpp"
#include "exec/device/copy_staging.hpp"
#include "exec/device/device_executor.hpp"
#include "exec/host/host_executor.hpp"
#include "ras/watchdog.hpp"
#include "transports/host/host_transport.hpp"
#include "transports/p2p/p2p_transport.hpp"

namespace riser {
namespace {

std::vector<ccnuma::QueueSpec> specs_of(std::span<const QueueId> queues,
                                        const ChannelLayout& channels) {
  std::vector<ccnuma::QueueSpec> specs;
  for (const QueueId& queue : queues) specs.push_back(channels.spec_of(queue));
  return specs;
}

/// A local step shares the barrier.
std::uint64_t agree_on_random_number(Bootstrap& bootstrap, const std::function<void()>& step) {
  const auto draw = [&] {
    step();
    return random_number();
  };
  return bootstrap.gather(draw).front();
}

/// As in "oneshot (LL) from 1 B, twoshot from 65536 B".
std::string describe_choices(const std::vector<Preference>& ranges) {
  std::vector<std::string> texts(ranges.size());
  std::ranges::transform(ranges, texts.begin(), [](const Preference& range) {
    return formatted("{} from {} B", describe(range), std::max<std::uint64_t>(range.from_bytes, 1));
  });
  return join(texts, ", ");
}

}  // namespace

void Comm::start(const Settings& own_settings, const Origin& origin) {
  Parts& parts = *parts_;
  Bootstrap& bootstrap = *parts.bootstrap;
  parts.peers = std::make_unique<PeerTable>(bootstrap, card_, own_settings);
  const PeerTable& peers = *parts.peers;
  const Settings& settings = peers.settings();
  hip::OwnedStream stream;
  Journal* card_journal = nullptr;
  bootstrap.all_succeed([&] {
    if (!card_) return;
    parts.kernels = std::make_unique<KernelModule>();
    stream = hip::create_stream();
    parts.pinned_journal =
        hip::register_host_memory({reinterpret_cast<std::byte*>(journal_), Journal::bytes(size())});
    card_journal = reinterpret_cast<Journal*>(hip::device_address(parts.pinned_journal.get()));
  });

  parts.topology = peers.survey(bootstrap);
  parts.topology.p2p_level = settings.p2p_level;
  if (card_ && size() > 1) avoid_freezes(bootstrap, peers, parts.topology);
  const Ring ring = ring_of(parts.topology, peers.nodes());
  const bool one_node = peers.nodes().size() == 1;
  if (one_node) parts.hardware = gather_hardware(bootstrap, peers, parts.topology, settings);

  ChannelLayout layout(peers, settings, ring);
  std::vector<QueueId> queues = node_queues(ring, rank());
  const std::vector<ccnuma::QueueSpec> specs = specs_of(queues, layout);
  const Setup setup{
      bootstrap,        parts.watchdog,      peers,        parts.topology, settings, specs,
      layout.uniform(), parts.kernels.get(), stream.get(), card_journal};
  const Profile tuned = set_up_transports(setup, origin);

  const int p2p_pairs = parts.transports.get<P2pTransport>().pairs();
  const TopoGraph topo{ring, card_.has_value(), p2p_pairs == 0};
  std::unique_ptr<AlgorithmSelector> selector;
  const std::uint64_t number = agree_on_random_number(bootstrap, [&] {
    selector = std::make_unique<AlgorithmSelector>(topo, rank(), settings);
    selector->prefer(tuned.preferences);
  });

  const Compression compression(settings, topo, tuned.lossless_from_bytes);
  if (rank() == 0) compression.warn(*selector);

  Connections connections =
      parts.transports.connect(setup, std::move(queues), selector->eager_queues());
  bootstrap.all_succeed([&] {
    const std::vector<ccnuma::Windows> windows = connections.windows;
    parts.planner =
        std::make_unique<Planner>(rank(), topo, std::move(*selector), std::move(layout),
                                  compression, parts.transports, std::move(connections));
    card_ ? start_device_executor(setup, number) : start_host_executor(setup, windows);
  });
  if (const auto from = copy_engine_threshold(topo, settings, tuned.copy_engine_from_bytes);
      from && card_ && one_node) {
    parts.staging = CopyStaging::start(setup, *from, parts.planner->program(), std::move(stream));
    if (parts.staging)
      static_cast<DeviceExecutor&>(executor()).use_copies(parts.staging->schedule());
  }

  if (settings.usage == Usage::trial) return;
  if (logs(LogLevel::info)) log_routes(ring, tuned);
  if (rank() == 0 && settings.topology_dump_file)
    dump_topology(*settings.topology_dump_file, peers, parts.topology);
}

/// Gives the profile that all ranks follow, which may be empty.
Profile Comm::set_up_transports(const Setup& setup, const Origin& origin) {
  Profile profile = agree_on_profile(*this, origin);
  if (profile.prefers_host)
    rule_out_p2p(setup.topology, setup.peers.node_of(rank()), kHostIsFaster);
  {
    // No rank touches a peer's VRAM before the next barrier, or after the last of the test.
    const auto mark =
        mark_for_freezes(rank(), setup.peers, setup.topology, FreezeMark::When::once_in_a_boot);
    parts_->transports.setup(setup);
  }
  if (fits_paths(profile, transports().get<P2pTransport>().pairs())) return profile;
  if (rank() == 0) log(LogLevel::warn, "the tuning profile is ignored: {}", kPathsHaveFailed);
  return {};
}

void Comm::start_host_executor(const Setup& setup, std::span<const ccnuma::Windows> windows) {
  auto& host = transports().get<HostTransport>();
  auto executor = std::make_unique<HostExecutor>(
      parts_->planner->program(), windows,
      HostExecutor::Options{rank(), journal_, timeout_seconds_, setup.peers.crowded(rank()),
                            setup.geometry, transports().progress(), host.spare_room(),
                            &host.heaps(), [this](const Error& error) { watchdog().fail(error); }});
  parts_->loan_revocation = watchdog().stop_on_failure(executor->loans().revocation());
  parts_->executor = std::move(executor);
}

void Comm::start_device_executor(const Setup& setup, std::uint64_t number) {
  parts_->executor = std::make_unique<DeviceExecutor>(
      parts_->planner->program(), *setup.kernels,
      DeviceExecutor::Options{rank(), number, setup.card_journal, journal_, timeout_seconds_,
                              setup.settings.graph_mixing, !setup.peers.all_mix_graphs(),
                              [this] { return shared_from_this(); }, [this] { abort(); }},
      setup.stream);
}

void Comm::log_routes(const Ring& ring, const Profile& tuned) const {
  const int self = rank();
  if (self == 0) {
    std::vector<std::string> order(size());
    for (int position = 0; position < size(); ++position)
      order[position] = std::to_string(ring.at(position));
    log(LogLevel::info, "{} ranks on {}{}; ring {}", size(),
        card_ ? "cards" : formatted("the host ({})", simd_targets().front().name),
        ring.nodes().size() > 1 ? formatted(" in {} nodes", ring.nodes().size()) : "",
        join(order, " "));
    for (const auto& [collective, ranges] : parts_->planner->selector().choices_by_size()) {
      log(LogLevel::info, "{} takes the least {} time by {}", name_of(collective),
          tuned.preferences.contains(collective) ? "measured" : "modelled",
          describe_choices(ranges));
    }
    if (tuned.lossless_from_bytes && !peer_table().settings().codec)
      log(LogLevel::info, "bfloat16 takes less measured time by the lossless codec from {} B",
          *tuned.lossless_from_bytes);
  }
  if (!card_) return;
  if (const std::uint32_t groups = kernels().resident_groups(); groups < kMaxGroups)
    log(LogLevel::info, "the card of rank {} runs only {} op sequences at once", self, groups);
  if (const Place& place = topology().places[self]; place.numa != kUnknown) {
    log(LogLevel::info, "rank {} is nearest to NUMA node {}{}", self, place.numa,
        place.nic.empty() ? "" : " and NIC " + place.nic);
  }
  const auto& p2p = transports().get<P2pTransport>();
  for (const int peer : peer_table().node_of(self)) {
    if (peer == self) continue;
    const Link link = p2p.link(self, peer);
    log(LogLevel::info, "rank {} to rank {} by {}: {}{}", self, peer, name_of(link.transport),
        link.reason,
        link.transport != TransportKind::p2p || !p2p.needs_flush(peer) ? ""
        : peer_table()[peer].reorders_in_hdp
            ? ", and that kind of card needs the HDP flush"
            : ", and the path test shows that it needs the HDP flush");
  }
}

}  // namespace riser
