#include "comm/transports.hpp"

#include "base/error.hpp"
#include "transports/host/host_transport.hpp"
#include "transports/net/net_transport.hpp"
#include "transports/p2p/p2p_transport.hpp"

namespace riser {

/// The table of transports, the most preferred first.
Transports::Transports() {
  all_.push_back(std::make_unique<P2pTransport>());
  all_.push_back(std::make_unique<HostTransport>());
  all_.push_back(std::make_unique<NetTransport>());
}

/// A transport may use the windows of those before it.
Transports::~Transports() {
  while (!all_.empty()) all_.pop_back();
}

void Transports::setup(const Setup& setup) {
  for (const auto& transport : all_) transport->setup(setup);
}

Connections Transports::connect(const Setup& setup, std::vector<QueueId> node_queues,
                                std::span<const QueueId> eager) {
  const int ranks = setup.bootstrap.size();
  const ccnuma::Placement placement(setup.node_queues, ranks, [&](int writer, int reader) {
    return between(writer, reader).kind(reader);
  });
  Connections connections{std::vector<ccnuma::Windows>(ranks), std::move(node_queues), {}};
  for (const auto& transport : all_) transport->connect(setup, placement, eager, connections);
  const auto in_node = placement.ends_of(setup.bootstrap.rank(), connections.windows);
  connections.ends.insert(connections.ends.begin(), in_node.begin(), in_node.end());
  return connections;
}

Transport& Transports::between(int writer, int reader) const {
  for (const auto& transport : all_) {
    if (transport->can_connect(writer, reader)) return *transport;
  }
  fail(ErrorCode::internal, "no transport leads from rank {} to rank {}", writer, reader);
}

ccnuma::ProgressHook* Transports::progress() const {
  for (const auto& transport : all_) {
    if (ccnuma::ProgressHook* hook = transport->progress()) return hook;
  }
  return nullptr;
}

}  // namespace riser
