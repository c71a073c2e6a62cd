#include "transports/p2p/p2p_transport.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "transports/p2p/path_prover.hpp"
#include "hip/card.hpp"
#include "transports/ccnuma/spare_buffers.hpp"

namespace riser {

Fabric::Fabric(Bootstrap& bootstrap, Topology topology, const Request& request)
    : peer_table_(request.peer_table),
      rank_(bootstrap.rank()),
      ranks_(bootstrap.size()),
      on_cards_(request.peer_table.on_cards()),
      topology_(std::move(topology)),
      forced_transport_(on_cards_ ? request.settings.transport : std::nullopt),
      windows_(ranks_) {
  if (on_cards_ && ranks_ > 1) connect_cards(bootstrap, request);

  const ccnuma::Placement placement = place(request);
  std::set<int> owners = placement.windows_used_by(rank_, TransportKind::host);
  owners.insert(rank_);
  const bool trades =
      !on_cards_ && peer_table_.node_of(rank_).size() <= ccnuma::SpareBuffers::kMaxNodeRanks;
  const std::size_t spare_bytes =
      trades ? ccnuma::SpareBuffers::room_bytes(request.host_geometry) : 0;
  const auto queue_bytes = [&](int owner) {
    return placement.window_bytes(owner, TransportKind::host);
  };
  // Among many host ranks, most pairs never exchange anything.
  host_windows_ = share_host_windows(
      bootstrap, owners, [&](int owner) { return queue_bytes(owner) + spare_bytes; }, on_cards_,
      on_cards_ ? Backing::at_once : Backing::on_first_use, numa_node());
  owners.erase(rank_);
  if (!on_cards_ && ranks_ > 1) heaps_ = share_heaps(bootstrap, trades ? owners : std::set<int>());

  for (const auto& [owner, window] : peer_windows_) {
    windows_[owner].base[TransportKind::p2p] = window.address() + test_area_bytes();
    if (needs_flush(owner)) windows_[owner].hdp_flush = window.hdp_flush();
  }
  for (const auto& [owner, window] : host_windows_)
    windows_[owner].base[TransportKind::host] = window.address();
  ends_ = placement.ends_of(rank_, windows_);
  if (trades) spare_room_ = windows_[rank_].base[TransportKind::host] + queue_bytes(rank_);
  bootstrap.all_succeed([&] { set_credits(placement, request.stream); });
}

void Fabric::set_credits(const ccnuma::Placement& placement, hip::Stream stream) const {
  std::ranges::copy(placement.initial_words(rank_, TransportKind::host),
                    reinterpret_cast<std::uint64_t*>(host_windows_.at(rank_).host_address()));
  const std::vector<std::uint64_t> words = placement.initial_words(rank_, TransportKind::p2p);
  if (!words.empty()) {
    hip::copy_now(windows_[rank_].base[TransportKind::p2p], words.data(),
                  std::span(words).size_bytes(), stream);
  }
}

/// A card's window belongs near the card, wherever its thread runs. A host rank's is left to the
/// system's own policy, which follows the threads.
std::optional<int> Fabric::numa_node() const {
  const int node = topology_.places[rank_].numa;
  return on_cards_ && node != kUnknown ? std::optional(node) : std::nullopt;
}

int Fabric::p2p_pairs() const {
  int pairs = 0;
  for (int reader = 0; on_cards_ && reader < ranks_; ++reader) pairs += p2p_writers(reader);
  return pairs;
}

bool Fabric::by_p2p(int writer, int reader) const {
  return on_cards_ && writer != reader && peer_table_.share_a_node(writer, reader) &&
         link(writer, reader).transport == TransportKind::p2p;
}

bool Fabric::can_hold_regions(int owner) const {
  return on_cards_ && p2p_writers(owner) == ranks_ - 1 && !unfit_for_regions_.contains(owner);
}

int Fabric::p2p_writers(int reader) const {
  int writers = 0;
  for (int writer = 0; writer < ranks_; ++writer) writers += by_p2p(writer, reader) ? 1 : 0;
  return writers;
}

ccnuma::Placement Fabric::place(const Request& request) const {
  return {request.queues, ranks_, [&](int writer, int reader) {
            return by_p2p(writer, reader) ? TransportKind::p2p : TransportKind::host;
          }};
}

std::size_t Fabric::test_area_bytes() const {
  return PathProver::area_bytes(static_cast<int>(peer_table_.node_of(rank_).size()));
}

/// The window is sized for every path that might work, so that it is exported only once, and so
/// that the test runs on the very memory that the queues will use.
void Fabric::connect_cards(Bootstrap& bootstrap, const Request& request) {
  const std::size_t bytes =
      test_area_bytes() + place(request).window_bytes(rank_, TransportKind::p2p);
  auto prover =
      std::make_shared<PathProver>(bootstrap, peer_table_, *request.kernels, request.stream,
                                   request.settings.timeout_seconds, request.journal);

  std::set<int> owners;
  for (int peer = 0; peer < ranks_; ++peer) {
    if (by_p2p(rank_, peer)) owners.insert(peer);
  }
  SharedVram shared = share_vram_windows(bootstrap, request.peer_table, owners,
                                         p2p_writers(rank_) > 0 ? bytes : 0, request.stream);
  peer_windows_ = std::move(shared.windows);
  rule_out(shared.failures);
  PathProver::Verdict verdict = prover->test_p2p(
      peer_windows_, [&](int writer, int reader) { return by_p2p(writer, reader); });
  rule_out(verdict.flaws);
  need_flush_ = std::move(verdict.need_flush);
  unfit_for_regions_ = std::move(verdict.unfit_for_regions);

  auto spare = std::make_shared<std::pair<std::shared_ptr<PathProver>, std::map<int, PeerWindow>>>(
      std::move(prover), peer_windows_);
  std::erase_if(peer_windows_, [&](const auto& entry) {
    return entry.first == rank_ ? p2p_writers(rank_) == 0 : !by_p2p(rank_, entry.first);
  });
  // Another communicator's kernel may be waiting for a peer that is waiting for this start.
  hip::release_without_blocking(std::move(spare), hip::current_card());
  vram_bytes_ = peer_windows_.contains(rank_) ? bytes : 0;
}

void Fabric::rule_out(const std::vector<std::vector<std::string>>& flaws) {
  for (int writer = 0; writer < ranks_; ++writer) {
    for (int reader = 0; reader < ranks_; ++reader) {
      if (writer == reader || flaws[writer][reader].empty()) continue;
      topology_.p2p_obstacles[writer][reader] = flaws[writer][reader];
      fallbacks_.emplace(writer, reader);
      const Link fallback = link(writer, reader);
      if (writer == rank_)
        log(LogLevel::warn, "rank {} to rank {} falls back to host: {}", writer, reader,
            fallback.reason);
    }
  }
}

}  // namespace riser
