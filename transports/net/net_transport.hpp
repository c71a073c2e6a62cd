#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "transports/host/host_window.hpp"
#include "transports/net/proxy.hpp"
#include "transports/transport.hpp"

namespace riser {

/// Queues to the ranks of other nodes, over a wire for each pair. Those of the rings and trees are
/// connected at the start. Any other takes a buffer from the pool when a call first needs it.
class NetTransport final : public Transport {
 public:
  void setup(const Setup& setup) override;
  [[nodiscard]] bool can_connect(int writer, int reader) const override {
    return !peer_table_->share_a_node(writer, reader);
  }
  [[nodiscard]] TransportKind kind(int peer) const override { return proxy_->transport_to(peer); }
  /// It needs this rank's window in host memory, for the doorbell.
  void connect(const Setup& setup, const ccnuma::Placement& placement,
               std::span<const QueueId> eager, Connections& connections) override;
  void open(const QueueId& queue) override;
  [[nodiscard]] ccnuma::ProgressHook* progress() const override { return proxy_.get(); }

 private:
  [[nodiscard]] net::Proxy::Options proxy_options(const Setup& setup, std::size_t eager_queues,
                                                  std::byte* own_window) const;
  [[nodiscard]] std::vector<QueueId> all_queues() const;
  void add_ends(Connections& connections) const;
  [[nodiscard]] std::size_t grant_offset(const QueueId& queue) const;
  [[nodiscard]] std::uint64_t& grant(const QueueId& queue) const;

  const PeerTable* peer_table_ = nullptr;
  int rank_ = 0;
  std::optional<int> card_;
  std::vector<int> peers_;
  ccnuma::Geometry geometry_{};
  std::optional<HostWindow> grants_;   ///< For each queue, its buffer's address or zero.
  std::unique_ptr<net::Proxy> proxy_;  ///< Null with one node.
};

}  // namespace riser
