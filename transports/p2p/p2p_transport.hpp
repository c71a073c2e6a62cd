#pragma once

#include <map>
#include <set>

#include "topology/route.hpp"
#include "transports/p2p/peer_window.hpp"
#include "transports/transport.hpp"

namespace riser {

/// Queues in the reader's VRAM, between cards of one node whose path has passed its test.
class P2pTransport final : public Transport {
 public:
  /// It first tests host memory, on which any two cards can fall back, and fails if that is broken.
  void setup(const Setup& setup) override;
  [[nodiscard]] bool can_connect(int writer, int reader) const override;
  [[nodiscard]] TransportKind kind(int /*peer*/) const override { return TransportKind::p2p; }
  void connect(const Setup& setup, const ccnuma::Placement& placement,
               std::span<const QueueId> eager, Connections& connections) override;

  /// Which way two cards of one node take, and why.
  [[nodiscard]] Link link(int writer, int reader) const {
    return choose_link(*topology_, writer, reader, forced_);
  }
  /// Whether the driver allowed p2p, but it could not be set up or failed its test.
  [[nodiscard]] bool fell_back(int writer, int reader) const {
    return fallbacks_.contains({writer, reader});
  }
  /// Whether that rank's VRAM may take this one's writes out of order.
  [[nodiscard]] bool needs_flush(int reader) const {
    return need_flush_.contains(reader) && !topology_->bridges.contains({rank_, reader});
  }
  /// Whether every other rank can write, flush and read this one's VRAM.
  [[nodiscard]] bool can_hold_regions(int owner) const;
  /// Directed pairs, in all nodes.
  [[nodiscard]] int pairs() const;
  [[nodiscard]] std::size_t vram_bytes() const { return vram_bytes_; }

 private:
  /// How many other ranks reach this one's VRAM.
  [[nodiscard]] int writers_to(int reader) const;
  [[nodiscard]] std::size_t test_area_bytes() const;
  void prove_paths(const Setup& setup);
  void rule_out(const std::vector<std::vector<std::string>>& flaws);

  const PeerTable* peers_ = nullptr;
  Topology* topology_ = nullptr;
  int rank_ = 0;
  int ranks_ = 0;
  std::optional<TransportKind> forced_;
  std::size_t vram_bytes_ = 0;
  std::set<std::pair<int, int>> fallbacks_;
  std::set<int> need_flush_;
  std::set<int> unfit_for_regions_;
  std::map<int, PeerWindow> windows_;
};

}  // namespace riser
