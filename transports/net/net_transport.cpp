#include "transports/net/net_transport.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/shared_words.hpp"
#include "hip/card.hpp"
#include "ras/watchdog.hpp"
#include "topology/discovery.hpp"
#include "transports/net/link_speeds.hpp"

namespace riser {
namespace {

using net::Direction;
using net::kQueuesEachWay;

/// Pinned at the start, for queues that a peer uses first, or that first appear under capture.
constexpr std::size_t kSpareCardNetBuffers = 16;
constexpr std::size_t kQueuesPerPeer = 2 * kQueuesEachWay;

net::Rdma find_rdma(int rank, const Settings& settings, const Place& place,
                    std::size_t bytes_to_lock) {
  if (settings.transport == TransportKind::tcp) return {nullptr, "RISER_TRANSPORT is tcp"};
  try {
    return {verbs::open_adapter(place.nic, bytes_to_lock), {}};
  } catch (const Error& error) {
    if (settings.transport == TransportKind::verbs)
      fail(ErrorCode::invalid_usage, "RISER_TRANSPORT is verbs, but {}", error.what());
    if (error.code() == ErrorCode::system)
      log(LogLevel::warn, "rank {} falls back to tcp: {}", rank, error.what());
    return {nullptr, error.what()};
  }
}

net::Block allocate_block(std::size_t bytes, std::optional<int> card,
                          std::optional<int> numa_node) {
  const hip::MemberScope scope(card);
  const auto window = std::make_shared<HostWindow>(
      create_host_window(bytes, card ? Backing::at_once : Backing::on_first_use, numa_node), bytes,
      card.has_value());
  return {{{window->host_address(), bytes}, window->address()}, window};
}

/// Those that the rank may use. None means any.
std::vector<int> cpus_near(std::optional<int> numa_node, std::vector<int> cpus) {
  std::erase_if(cpus, [&](int cpu) {
    return !numa_node || Discovery::here().place_of_cpus(std::vector{cpu}).numa != *numa_node;
  });
  return cpus;
}

}  // namespace

void NetTransport::setup(const Setup& setup) {
  peer_table_ = &setup.peers;
  rank_ = setup.bootstrap.rank();
  if (setup.peers.on_cards()) card_ = hip::current_card();
  geometry_ = setup.geometry;
  for (int peer = 0; peer < setup.bootstrap.size(); ++peer) {
    if (can_connect(rank_, peer)) peers_.push_back(peer);
  }
}

void NetTransport::connect(const Setup& setup, const ccnuma::Placement& /*placement*/,
                           std::span<const QueueId> eager, Connections& connections) {
  if (peers_.empty()) return;
  const auto offers = setup.bootstrap.gather([&] {
    const std::size_t bytes = setup.bootstrap.size() * kQueuesPerPeer * sizeof(std::uint64_t);
    grants_.emplace(create_host_window(bytes), bytes, card_.has_value());
    proxy_ = std::make_unique<net::Proxy>(
        proxy_options(setup, eager.size(), connections.windows[rank_].base[TransportKind::host]));
    for (const QueueId& queue : eager) open(queue);
    return net::offer_addresses(setup.topology.places[rank_].nic, proxy_->port());
  });
  auto addresses = net::fastest_first(setup.bootstrap, setup.peers.nodes(), offers);
  setup.bootstrap.all_succeed([&] {
    proxy_->start(std::move(addresses), [&] { setup.watchdog->check_barrier(); });
    add_ends(connections);
  });
}

net::Proxy::Options NetTransport::proxy_options(const Setup& setup, std::size_t eager_queues,
                                                std::byte* own_window) const {
  const std::optional<int> numa_node = setup.numa_node();
  Watchdog& watchdog = *setup.watchdog;
  return {
      .identity = {setup.bootstrap.id(), rank_},
      .geometry = geometry_,
      // What is held back must leave the plans their slots.
      .least_credits = std::max<std::uint32_t>(1, geometry_.slots - kMinQueueSlots),
      .rdma = find_rdma(rank_, setup.settings, setup.topology.places[rank_],
                        eager_queues * net::Pool::stride(geometry_)),
      .needs_verbs = setup.settings.transport == TransportKind::verbs,
      .doorbell = card_ ? std::nullopt : std::optional(ccnuma::Doorbell(own_window)),
      .cpus = cpus_near(numa_node, setup.peers[rank_].cpus),
      .crowded = setup.peers.crowded(rank_),
      .allocate = [card = card_,
                   numa_node](std::size_t bytes) { return allocate_block(bytes, card, numa_node); },
      .first_net_buffers = std::min(eager_queues + (card_ ? kSpareCardNetBuffers : 0),
                                    peers_.size() * kQueuesPerPeer),
      .on_failure = [&watchdog](int peer,
                                const Error& error) { watchdog.report_link_failure(peer, error); },
      .is_stopped = [&journal = watchdog.journal()] { return observe(journal.stop) != 0; },
      .card = card_};
}

std::vector<QueueId> NetTransport::all_queues() const {
  std::vector<QueueId> queues;
  for (const int peer : peers_) {
    for (const Traffic traffic : {Traffic::collective, Traffic::point_to_point})
      queues.insert(queues.end(), {{rank_, peer, traffic}, {peer, rank_, traffic}});
  }
  return queues;
}

std::size_t NetTransport::grant_offset(const QueueId& queue) const {
  const bool writes = queue.writer == rank_;
  const std::size_t peer = writes ? queue.reader : queue.writer;
  return sizeof(std::uint64_t) * (peer * kQueuesPerPeer + (writes ? kQueuesEachWay : 0) +
                                  static_cast<std::size_t>(queue.traffic));
}

std::uint64_t& NetTransport::grant(const QueueId& queue) const {
  return *reinterpret_cast<std::uint64_t*>(grants_.value().host_address() + grant_offset(queue));
}

void NetTransport::open(const QueueId& queue) {
  if (grant(queue) != 0) return;
  const bool writes = queue.writer == rank_;
  const std::byte* net_buffer =
      proxy_->open(writes ? queue.reader : queue.writer, writes ? Direction::out : Direction::in,
                   static_cast<std::size_t>(queue.traffic));
  publish(grant(queue), reinterpret_cast<std::uintptr_t>(net_buffer));
}

void NetTransport::add_ends(Connections& connections) const {
  for (const QueueId& queue : all_queues()) {
    const bool writes = queue.writer == rank_;
    const int peer = writes ? queue.reader : queue.writer;
    ccnuma::QueueEnd& end = connections.ends.emplace_back(
        ccnuma::QueueEnd{connections.queues.size(), writes, kind(peer), {peer}, {}});
    connections.queues.push_back(queue);

    const ccnuma::Endpoint unbound{
        .slots = nullptr,
        .credits = nullptr,
        .hdp_flush = nullptr,
        .readers = 1,
        .slot_bytes = geometry_.slot_bytes,
        .position = ccnuma::kFirstMessage,
        .credit = ccnuma::kFirstMessage,
        .grant = reinterpret_cast<std::uint64_t*>(grants_.value().address() + grant_offset(queue))};
    end.channels.assign(geometry_.channels, unbound);
    for (std::uint32_t channel = 0; grant(queue) != 0 && channel < geometry_.channels; ++channel) {
      const ccnuma::NetBufferChannel net_buffer(ccnuma::granted_net_buffer(grant(queue)), geometry_,
                                                channel);
      end.channels[channel].slots = net_buffer.slots;
      end.channels[channel].credits = net_buffer.credit;
      end.channels[channel].grant = nullptr;
    }
  }
}

}  // namespace riser
