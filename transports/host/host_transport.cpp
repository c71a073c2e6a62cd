#include "transports/host/host_transport.hpp"

#include <algorithm>

#include "transports/ccnuma/spare_buffers.hpp"

namespace riser {

void HostTransport::connect(const Setup& setup, const ccnuma::Placement& placement,
                            std::span<const QueueId> /*eager*/, Connections& connections) {
  const int rank = setup.bootstrap.rank();
  const bool on_cards = peers_->on_cards();
  const bool trades =
      !on_cards && peers_->node_of(rank).size() <= ccnuma::SpareBuffers::kMaxNodeRanks;
  const std::size_t spare_bytes = trades ? ccnuma::SpareBuffers::room_bytes(setup.geometry) : 0;
  const auto queue_bytes = [&](int owner) {
    return placement.window_bytes(owner, TransportKind::host);
  };

  std::set<int> owners = placement.windows_used_by(rank, TransportKind::host);
  owners.insert(rank);
  // Among many host ranks, most pairs never exchange anything.
  windows_ = share_host_windows(
      setup.bootstrap, owners, [&](int owner) { return queue_bytes(owner) + spare_bytes; },
      on_cards, on_cards ? Backing::at_once : Backing::on_first_use, setup.numa_node());
  owners.erase(rank);
  if (!on_cards && setup.bootstrap.size() > 1)
    heaps_ = share_heaps(setup.bootstrap, trades ? owners : std::set<int>());

  for (const auto& [owner, window] : windows_)
    connections.windows[owner].base[TransportKind::host] = window.address();
  if (trades) spare_room_ = windows_.at(rank).address() + queue_bytes(rank);
  std::ranges::copy(placement.initial_words(rank, TransportKind::host),
                    reinterpret_cast<std::uint64_t*>(windows_.at(rank).host_address()));
}

}  // namespace riser
