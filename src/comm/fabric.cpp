#include "comm/fabric.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace riser {

Fabric::Fabric(Bootstrap& bootstrap, Topology topology, const Request& request)
    : rank_(bootstrap.rank()),
      ranks_(bootstrap.size()),
      topology_(std::move(topology)),
      forced_transport_(request.census.on_cards() ? request.forced_transport : std::nullopt),
      windows_(ranks_) {
  if (request.census.on_cards()) connect_cards(bootstrap, request);
  const ccnuma::Placement placement = place(request);
  connect_host(bootstrap, placement, request.census.on_cards());

  std::erase_if(peer_windows_, [&](const auto& entry) {
    return entry.first == rank_ ? !receives_by_p2p(rank_) : !by_p2p(rank_, entry.first);
  });
  for (const auto& [owner, window] : peer_windows_) {
    windows_[owner].base[Transport::p2p] = window.address();
    windows_[owner].hdp_flush = window.hdp_flush();
  }
  for (const auto& [owner, window] : host_windows_) {
    windows_[owner].base[Transport::host] = window.address();
  }
  ends_ = placement.ends_of(rank_, windows_);
}

bool Fabric::by_p2p(int writer, int reader) const {
  return writer != reader && link(writer, reader).transport == Transport::p2p;
}

bool Fabric::receives_by_p2p(int reader) const {
  for (int writer = 0; writer < ranks_; ++writer) {
    if (by_p2p(writer, reader)) return true;
  }
  return false;
}

ccnuma::Placement Fabric::place(const Request& request) const {
  return {request.queues, ranks_,
          [&](int writer, int reader) { return link(writer, reader).transport; }, request.geometry};
}

/// The window is sized for every path that might work, so that it is exported only once.
void Fabric::connect_cards(Bootstrap& bootstrap, const Request& request) {
  const std::size_t bytes =
      std::max<std::size_t>(place(request).window_bytes(rank_, Transport::p2p), ccnuma::kLineBytes);
  const std::vector<std::string> tickets = bootstrap.gather_results([&] {
    if (!receives_by_p2p(rank_)) return std::string();
    try {
      return peer_windows_.emplace(rank_, PeerWindow::create(bytes, request.stream))
          .first->second.ticket(request.census.spans_processes());
    } catch (const Error& error) {
      return PeerWindow::refusal(error.what());
    }
  });

  topology_.p2p_obstacles = gather_lists(bootstrap, [&] {
    std::vector<std::string> obstacles = topology_.p2p_obstacles[rank_];
    for (int peer = 0; peer < ranks_; ++peer) {
      if (!by_p2p(rank_, peer)) continue;
      try {
        peer_windows_.emplace(peer,
                              PeerWindow::open(tickets[peer], request.census[peer].pci_address));
      } catch (const Error& error) {
        obstacles[peer] = error.what();
        log(LogLevel::warn, "rank {} cannot use p2p to rank {}: {}", rank_, peer, error.what());
      }
    }
    return obstacles;
  });
}

void Fabric::connect_host(Bootstrap& bootstrap, const ccnuma::Placement& placement, bool for_card) {
  Descriptor own;
  bootstrap.all_succeed(
      [&] { own = create_host_window(placement.window_bytes(rank_, Transport::host)); });

  std::set<int> owners = placement.windows_used_by(rank_, Transport::host);
  owners.insert(rank_);
  const std::map<int, Descriptor> files = bootstrap.exchange(own, owners);
  bootstrap.all_succeed([&] {
    for (const auto& [owner, file] : files) {
      host_windows_.try_emplace(owner, file, placement.window_bytes(owner, Transport::host),
                                for_card);
    }
  });
}

}  // namespace riser
