#pragma once

#include <map>

#include "transports/host/sharing.hpp"
#include "transports/transport.hpp"

namespace riser {

/// Queues in shared host memory, between any two ranks of a node.
class HostTransport final : public Transport {
 public:
  void setup(const Setup& setup) override { peers_ = &setup.peers; }
  [[nodiscard]] bool can_connect(int writer, int reader) const override {
    return peers_->share_a_node(writer, reader);
  }
  [[nodiscard]] TransportKind kind(int /*peer*/) const override { return TransportKind::host; }
  void connect(const Setup& setup, const ccnuma::Placement& placement,
               std::span<const QueueId> eager, Connections& connections) override;

  /// For a host rank's SpareBuffers, in a node that is small enough. Else null.
  [[nodiscard]] std::byte* spare_room() const { return spare_room_; }
  /// Those of its peers, by rank, in such a node.
  [[nodiscard]] std::map<int, HeapView>& heaps() { return heaps_.views; }

 private:
  const PeerTable* peers_ = nullptr;
  std::map<int, HostWindow> windows_;
  SharedHeaps heaps_;
  std::byte* spare_room_ = nullptr;
};

}  // namespace riser
