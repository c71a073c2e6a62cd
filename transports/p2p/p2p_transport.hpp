#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "bootstrap/peer_table.hpp"
#include "transports/host/sharing.hpp"
#include "hip/kernel_module.hpp"
#include "status/journal.hpp"
#include "topology/route.hpp"
#include "transports/ccnuma/placement.hpp"
#include "transports/host/host_window.hpp"
#include "transports/p2p/peer_window.hpp"

namespace riser {

/// One rank's windows, and its views of those in its node. Everything is connected at once, so that
/// no call has to.
class Fabric {
 public:
  struct Request {
    const PeerTable& peer_table;
    std::span<const ccnuma::QueueSpec> queues;
    ccnuma::Geometry host_geometry;  ///< Of the queues of host ranks.
    const Settings& settings;
    const KernelModule* kernels;  ///< Null for host ranks.
    hip::Stream stream;
    const Journal* journal;  ///< As the card sees it.
  };

  /// Collective. A pair whose p2p path cannot be set up, or fails its test, takes `host`.
  Fabric(Bootstrap& bootstrap, Topology topology, const Request& request);

  /// Within a node.
  [[nodiscard]] Link link(int writer, int reader) const {
    return choose_link(topology_, writer, reader, forced_transport_);
  }
  /// With the paths that failed among its obstacles.
  [[nodiscard]] const Topology& topology() const { return topology_; }
  /// Whether the driver allowed p2p, but it could not be set up or failed its test.
  [[nodiscard]] bool fell_back(int writer, int reader) const {
    return fallbacks_.contains({writer, reader});
  }
  /// Whether the path test saw this rank's VRAM take writes out of order.
  [[nodiscard]] bool needs_flush(int reader) const { return need_flush_.contains(reader); }
  /// Whether every other rank can write, flush and read this one's VRAM.
  [[nodiscard]] bool can_hold_regions(int owner) const;
  /// Directed pairs, in all nodes.
  [[nodiscard]] int p2p_pairs() const;
  /// Where this rank's host memory belongs.
  [[nodiscard]] std::optional<int> numa_node() const;
  [[nodiscard]] std::size_t vram_bytes() const { return vram_bytes_; }
  /// By rank.
  [[nodiscard]] const std::vector<ccnuma::Windows>& windows() const { return windows_; }
  [[nodiscard]] const std::vector<ccnuma::QueueEnd>& ends() const { return ends_; }
  /// For a host rank's SpareBuffers, in a node that is small enough. Else null.
  [[nodiscard]] std::byte* spare_room() const { return spare_room_; }
  /// Those of its peers, by rank, in such a node.
  [[nodiscard]] std::map<int, HeapView>& heaps() { return heaps_.views; }

 private:
  [[nodiscard]] bool by_p2p(int writer, int reader) const;
  /// How many other ranks reach this one's VRAM.
  [[nodiscard]] int p2p_writers(int reader) const;

  [[nodiscard]] ccnuma::Placement place(const Request& request) const;
  [[nodiscard]] std::size_t test_area_bytes() const;
  void connect_cards(Bootstrap& bootstrap, const Request& request);
  void set_credits(const ccnuma::Placement& placement, hip::Stream stream) const;
  void rule_out(const std::vector<std::vector<std::string>>& flaws);

  const PeerTable& peer_table_;
  int rank_;
  int ranks_;
  bool on_cards_;
  std::size_t vram_bytes_ = 0;
  Topology topology_;
  std::set<std::pair<int, int>> fallbacks_;
  std::set<int> need_flush_;
  std::set<int> unfit_for_regions_;
  std::optional<TransportKind> forced_transport_;
  std::map<int, PeerWindow> peer_windows_;
  std::map<int, HostWindow> host_windows_;
  SharedHeaps heaps_;
  std::vector<ccnuma::Windows> windows_;
  std::vector<ccnuma::QueueEnd> ends_;
  std::byte* spare_room_ = nullptr;
};

}  // namespace riser
