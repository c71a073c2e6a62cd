#include "transports/p2p/p2p_transport.hpp"

#include "base/log.hpp"
#include "hip/card.hpp"
#include "transports/p2p/path_prover.hpp"
#include "transports/p2p/sharing.hpp"

namespace riser {

void P2pTransport::setup(const Setup& setup) {
  peers_ = &setup.peers;
  topology_ = &setup.topology;
  rank_ = setup.bootstrap.rank();
  ranks_ = setup.bootstrap.size();
  if (!peers_->on_cards()) return;
  forced_ = setup.settings.transport;
  if (ranks_ > 1) prove_paths(setup);
}

bool P2pTransport::can_connect(int writer, int reader) const {
  return peers_->on_cards() && writer != reader && peers_->share_a_node(writer, reader) &&
         link(writer, reader).transport == TransportKind::p2p;
}

void P2pTransport::connect(const Setup& setup, const ccnuma::Placement& placement,
                           std::span<const QueueId> /*eager*/, Connections& connections) {
  if (!peers_->on_cards()) return;
  for (const auto& [owner, window] : windows_) {
    connections.windows[owner].base[TransportKind::p2p] = window.address() + test_area_bytes();
    if (needs_flush(owner)) connections.windows[owner].hdp_flush = window.hdp_flush();
  }
  setup.bootstrap.all_succeed([&] {
    const std::vector<std::uint64_t> credits = placement.initial_words(rank_, TransportKind::p2p);
    if (credits.empty()) return;
    hip::copy_now(connections.windows[rank_].base[TransportKind::p2p], credits.data(),
                  std::span(credits).size_bytes(), setup.stream);
  });
}

int P2pTransport::pairs() const {
  int pairs = 0;
  for (int reader = 0; peers_->on_cards() && reader < ranks_; ++reader) pairs += writers_to(reader);
  return pairs;
}

bool P2pTransport::can_hold_regions(int owner) const {
  return peers_->on_cards() && writers_to(owner) == ranks_ - 1 &&
         !unfit_for_regions_.contains(owner);
}

int P2pTransport::writers_to(int reader) const {
  int writers = 0;
  for (int writer = 0; writer < ranks_; ++writer) writers += can_connect(writer, reader) ? 1 : 0;
  return writers;
}

std::size_t P2pTransport::test_area_bytes() const {
  return PathProver::area_bytes(static_cast<int>(peers_->node_of(rank_).size()));
}

/// The window is sized for every path that might work, so that it is exported only once, and so
/// that the test runs on the very memory that the queues will use.
void P2pTransport::prove_paths(const Setup& setup) {
  const ccnuma::Placement at_best(setup.node_queues, ranks_, [&](int writer, int reader) {
    return can_connect(writer, reader) ? TransportKind::p2p : TransportKind::host;
  });
  const std::size_t bytes = test_area_bytes() + at_best.window_bytes(rank_, TransportKind::p2p);
  auto prover = std::make_shared<PathProver>(setup);

  std::set<int> owners;
  for (int peer = 0; peer < ranks_; ++peer) {
    if (can_connect(rank_, peer)) owners.insert(peer);
  }
  SharedVram shared = share_vram_windows(setup.bootstrap, setup.peers, owners,
                                         writers_to(rank_) > 0 ? bytes : 0, setup.stream);
  windows_ = std::move(shared.windows);
  rule_out(shared.failures);
  PathProver::Verdict verdict = prover->test_p2p(
      windows_, [&](int writer, int reader) { return can_connect(writer, reader); });
  rule_out(verdict.flaws);
  need_flush_ = std::move(verdict.need_flush);
  unfit_for_regions_ = std::move(verdict.unfit_for_regions);

  auto spare = std::make_shared<std::pair<std::shared_ptr<PathProver>, std::map<int, PeerWindow>>>(
      std::move(prover), windows_);
  std::erase_if(windows_, [&](const auto& entry) {
    return entry.first == rank_ ? writers_to(rank_) == 0 : !can_connect(rank_, entry.first);
  });
  // Another communicator's kernel may be waiting for a peer that is waiting for this start.
  hip::release_without_blocking(std::move(spare), hip::current_card());
  vram_bytes_ = windows_.contains(rank_) ? bytes : 0;
}

void P2pTransport::rule_out(const std::vector<std::vector<std::string>>& flaws) {
  for (int writer = 0; writer < ranks_; ++writer) {
    for (int reader = 0; reader < ranks_; ++reader) {
      if (writer == reader || flaws[writer][reader].empty()) continue;
      topology_->p2p_obstacles[writer][reader] = flaws[writer][reader];
      fallbacks_.emplace(writer, reader);
      const Link fallback = link(writer, reader);
      if (writer == rank_ && peers_->settings().usage != Usage::trial)
        log(LogLevel::warn, "rank {} to rank {} falls back to host: {}", writer, reader,
            fallback.reason);
    }
  }
}

}  // namespace riser
