// Where a process listens, and for what. The control plane's lock guards it all.
#pragma once

#include <list>
#include <map>

#include "socket/connect.hpp"
#include "socket/multiplexer.hpp"

namespace riser {

/// The process could not accept a connection.
struct Shortage {
  Error cause;
  /// It was one to this service, and its client has been told why. Otherwise it still waits, and
  /// may be for any.
  bool has_lost_client;
};

struct ServiceState : Waiter {
  tcp::Secret secret{};
  bool takes_sockets = false;
  std::uint16_t port = 0;  ///< The one by which other nodes may come, or 0.
  std::deque<Multiplexer::Shared> connections;
  std::vector<tcp::Listener::Accepted> sockets;
  std::atomic<bool> has_sockets{false};  ///< May be read without the lock.
  std::optional<Shortage> shortage;
};

class Acceptor {
 public:
  std::list<PrivateDescriptor> unix_listeners;
  std::list<tcp::Listener> tcp_listeners;
  std::map<tcp::ServiceId, ServiceState*> services;

  /// Returns the new sockets that carry connections. Other services get theirs directly.
  [[nodiscard]] std::vector<std::unique_ptr<Multiplexer>> poll();
  void watch(std::vector<pollfd>& watched) const;
  /// Whether poll() needs calling at each tick, and not only when a socket is ready.
  [[nodiscard]] bool is_timed() const;

 private:
  using Multiplexers = std::vector<std::unique_ptr<Multiplexer>>;

  /// Null unless it may be reached by this port, or for 0, from this node.
  [[nodiscard]] ServiceState* find(const tcp::ServiceId& id, std::uint16_t port) const;
  /// With `needs_secret`, a service whose secret is public stays closed.
  [[nodiscard]] Multiplexer::Admit admitting_at(std::uint16_t port, bool needs_secret);
  void accept_from(const PrivateDescriptor& listener, Multiplexers& accepted);
  void accept_from(tcp::Listener& listener, Multiplexers& accepted);
  /// Says whether it has cleared a client from the backlog.
  bool turn_away(const PrivateDescriptor& listener, const Error& cause);
  void report_shortage(const Error& cause);
  void end_shortage();

  /// After a shortage. A client that is left in the backlog would end every sleep at once.
  std::optional<Deadline> pause_;
};

}  // namespace riser
