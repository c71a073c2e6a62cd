// Makes the sockets that new connections lack. The control plane's lock guards it all.
#pragma once

#include <map>

#include "socket/connect.hpp"
#include "socket/multiplexer.hpp"

namespace riser {

/// Connections to one process take turns, and the first to succeed brings the rest along. They
/// cannot share a refusal, since a socket is made with one service's secret.
class Dialer {
 public:
  struct Made {
    Target::Key key;
    std::unique_ptr<Multiplexer> multiplexer;
  };

  void add(const Multiplexer::Shared& connection) noexcept;
  /// Their connections are opening.
  [[nodiscard]] std::vector<Made> poll();
  void watch(std::vector<pollfd>& watched) const;
  [[nodiscard]] bool is_idle() const { return dials_.empty(); }

 private:
  struct Dial {
    std::deque<Multiplexer::Shared> waiting;
    std::optional<tcp::AsyncConnect> connecting;  ///< For the first of those.

    /// Null until it has succeeded.
    std::unique_ptr<Multiplexer> advance();
    PrivateDescriptor try_first();
  };

  std::map<Target::Key, Dial> dials_;
};

}  // namespace riser
