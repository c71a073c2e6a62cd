#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "base/deadline.hpp"
#include "bootstrap/job_id.hpp"
#include "socket/service.hpp"
#include "transports/net/tcp/tcp_wire.hpp"

namespace riser::net {

/// Gets one TCP connection to each peer that needs it, whichever of the two asks. Both may connect
/// at once, so the lower rank picks: its first control message marks the connection that stays.
class Connector {
 public:
  struct Identity {
    JobId job;
    int rank;
  };

  /// It has a wire, or else an error.
  struct Outcome {
    int peer;
    std::unique_ptr<tcp::TcpWire> wire;
    std::optional<Error> error;
  };

  /// `wake` asks for a call of poll().
  Connector(Identity identity, std::function<void()> wake);

  [[nodiscard]] std::uint16_t port() const { return service_.port(); }
  /// By rank. They must be known before the first poll().
  void set_addresses(std::vector<std::vector<tcp::Address>> addresses);

  /// Each peer has one outcome at most, however often it is asked for.
  void connect(int peer);
  [[nodiscard]] std::vector<Outcome> poll();
  /// Why the process cannot accept a connection, such as a lack of descriptors.
  [[nodiscard]] std::optional<Shortage> take_shortage() { return service_.take_shortage(); }
  /// Whether poll() needs calling soon even if no socket is ready.
  [[nodiscard]] bool busy() const { return !attempts_.empty(); }
  void watch(std::vector<pollfd>& watched);

 private:
  struct Attempt {
    bool wanted = false;
    std::optional<tcp::AsyncConnect> connecting;
    std::vector<std::unique_ptr<tcp::TcpWire>> candidates;
    /// Why this rank's own attempt failed. The peer's may yet succeed, until the grace has passed.
    std::optional<Error> failure;
    Deadline grace{0};
  };

  void accept_connections();
  void try_connect(int peer, Attempt& attempt);
  [[nodiscard]] std::unique_ptr<tcp::TcpWire> choose(int peer, Attempt& attempt) const;

  Identity identity_;
  Service service_;
  std::vector<std::vector<tcp::Address>> addresses_;
  std::map<int, Attempt> attempts_;
  std::set<int> finished_;
};

}  // namespace riser::net
