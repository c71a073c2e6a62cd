#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "transports/p2p/p2p_transport.hpp"
#include "collectives/plan.hpp"
#include "transports/net/proxy.hpp"

namespace riser {

/// One rank's queues to the ranks of other nodes. Those of the rings and trees stand from the
/// start. Any other takes a network buffer from the pool when a call first needs it.
class Gateway {
 public:
  struct Request {
    const PeerTable& peer_table;
    const Settings& settings;
    const Fabric& fabric;
    std::span<const QueueId> standing;
    ccnuma::Geometry geometry;
  };

  /// Collective.
  Gateway(Bootstrap& bootstrap, const Request& request);

  /// Appends every queue between this rank and another node, and this rank's end of it.
  void add_ends(std::vector<QueueId>& queues, std::vector<ccnuma::QueueEnd>& ends) const;
  /// Gives a queue its network buffer, if it has none. It waits for no peer, and may be captured.
  void open(const QueueId& queue);

  [[nodiscard]] net::Proxy& proxy() const { return *proxy_; }

 private:
  [[nodiscard]] net::Proxy::Options proxy_options(Bootstrap& bootstrap,
                                                      const Request& request) const;
  [[nodiscard]] std::vector<QueueId> all_queues() const;
  [[nodiscard]] std::size_t grant_offset(const QueueId& queue) const;
  [[nodiscard]] std::uint64_t& grant(const QueueId& queue) const;

  int rank_;
  std::optional<int> card_;
  std::vector<int> peers_;
  ccnuma::Geometry geometry_;
  std::optional<HostWindow> grants_;  ///< For each queue, its network buffer's address or zero.
  std::unique_ptr<net::Proxy> proxy_;
};

}  // namespace riser
