#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "transports/net/wire.hpp"

namespace riser::verbs {

/// An open RDMA port.
class Adapter;

/// The best active port that NCCL_IB_HCA, NCCL_IB_GID_INDEX and NCCL_IB_DISABLE allow, preferring
/// the adapter with this PCI address. It throws the reason if there is none, or if this process may
/// not lock `bytes_to_lock` more. The code is `invalid_usage` where TCP is to be expected, and
/// `system` for a misconfiguration that the user could fix.
std::shared_ptr<Adapter> open_adapter(std::string_view nearest_adapter, std::size_t bytes_to_lock);

/// One reliable connection. Each end gives its connect request to the other, and may send once both
/// have accepted. It watches the path from the first notice that it sends or receives.
///
/// An adapter cannot tell a peer that has closed from a cut link, so this never throws Closed. Nor
/// does it notice a peer's death while a child that the peer forked lives on.
class VerbsWire : public net::Wire {
 public:
  static std::unique_ptr<VerbsWire> create(std::shared_ptr<Adapter> adapter);

  [[nodiscard]] virtual std::string connect_request() const = 0;
  /// Throws the reason if the two ports cannot be connected. It may block for a moment.
  virtual void accept(std::string_view request) = 0;
  /// After accept(), as in "mlx5_0 port 1, RoCE v2, GID 3".
  [[nodiscard]] virtual std::string path() const = 0;
};

}  // namespace riser::verbs
