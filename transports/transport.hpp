// A transport gives pairs of ranks their queues. It knows no collective.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/settings.hpp"
#include "bootstrap/peer_table.hpp"
#include "collectives/plan.hpp"
#include "hip/kernel_module.hpp"
#include "status/journal.hpp"
#include "transports/ccnuma/placement.hpp"
#include "transports/ccnuma/progress_hook.hpp"

namespace riser {

class Watchdog;

/// What a communicator is being made from. The first four outlive its transports and executor, and
/// so do the kernels and the journal.
struct Setup {
  Bootstrap& bootstrap;
  std::shared_ptr<Watchdog> watchdog;
  const PeerTable& peers;
  /// A transport adds the paths that it finds broken to the obstacles.
  Topology& topology;
  const Settings& settings;
  std::span<const ccnuma::QueueSpec> node_queues;  ///< Those within this rank's node.
  ccnuma::Geometry geometry;                       ///< Of a queue between nodes, or host ranks.

  // Null for a host rank.
  const KernelModule* kernels;
  hip::Stream stream;
  Journal* card_journal;  ///< The rank's journal, as its card sees it.

  /// A card's host memory belongs near the card, wherever its thread runs. A host rank's is left to
  /// the system's own policy, which follows the threads.
  [[nodiscard]] std::optional<int> numa_node() const {
    const int node = topology.places[bootstrap.rank()].numa;
    return peers.on_cards() && node != kUnknown ? std::optional(node) : std::nullopt;
  }
};

/// One rank's queues, as the transports fill them in.
struct Connections {
  /// By rank. A transport within the node maps the windows in which the placement has put queues.
  std::vector<ccnuma::Windows> windows;
  /// A transport between nodes appends its queues, and this rank's ends of them.
  std::vector<QueueId> queues;
  std::vector<ccnuma::QueueEnd> ends;
};

/// A communicator calls setup() on each of its transports, gives each pair of ranks to the first
/// that can_connect() it, and then calls connect() on each.
class Transport {
 public:
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Collective. Finds out which pairs it can serve.
  virtual void setup(const Setup& setup) = 0;

  /// For two different ranks. Every rank gives the same answer.
  [[nodiscard]] virtual bool can_connect(int writer, int reader) const = 0;
  /// What carries its queues between this rank and a peer.
  [[nodiscard]] virtual TransportKind kind(int peer) const = 0;

  /// Collective. `eager` lists the queues between nodes that must work from the start.
  virtual void connect(const Setup& setup, const ccnuma::Placement& placement,
                       std::span<const QueueId> eager, Connections& connections) = 0;
  /// Before the first use of a queue that connect() has left for later. It waits for no peer, and
  /// may be called during a capture.
  virtual void open(const QueueId& /*queue*/) {}

  /// Null if a write to a queue arrives without any help from the CPU.
  [[nodiscard]] virtual ccnuma::ProgressHook* progress() const { return nullptr; }

 protected:
  Transport() = default;
};

}  // namespace riser
