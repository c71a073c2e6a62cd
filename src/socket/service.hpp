// The listening side of the control plane.
#pragma once

#include "socket/connection.hpp"

namespace riser {

/// While it lives, the control plane's listener has one more address.
class Listening {
 public:
  /// The process's TCP port, which the system picks. It is open at the tcp::local_addresses() of
  /// each of its users.
  static std::shared_ptr<Listening> at_own_port();
  /// A given port, at these addresses alone.
  Listening(std::span<const tcp::Address> addresses, std::uint16_t port);
  /// A Unix name, which listen_unix() has taken.
  explicit Listening(PrivateDescriptor listener);
  /// For at_own_port().
  Listening();

  Listening(const Listening&) = delete;
  Listening& operator=(const Listening&) = delete;
  /// The address is free once it returns.
  ~Listening();

  [[nodiscard]] std::uint16_t port() const { return port_; }

 private:
  void add(std::list<tcp::Listener> made);

  std::shared_ptr<ControlPlane> plane_ = ControlPlane::get();
  std::uint16_t port_ = 0;  ///< Or 0 for a Unix name.
  std::list<tcp::Listener>::iterator tcp_;
  std::list<PrivateDescriptor>::iterator unix_;
};

/// While it lives, holders of the secret can connect to this id. The event loop admits them, so
/// they need not wait for the service's own thread.
class Service {
 public:
  enum class Takes : std::uint8_t {
    connections,
    sockets,  ///< Each client gets a TCP socket of its own, for data.
  };

  /// The event loop calls `wake`, with the control plane locked, after a change to the service or
  /// to one of its connections.
  Service(const tcp::ServiceId& id, const tcp::Secret& secret, std::function<void()> wake = {},
          Takes takes = Takes::connections);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  /// Lets other nodes in, by this port and no other. Null shuts them out, as at first.
  void open_at(std::shared_ptr<Listening> port);
  [[nodiscard]] std::uint16_t port() const { return port_ ? port_->port() : 0; }
  /// The Unix name at which this node finds it.
  [[nodiscard]] std::uint64_t listener() const { return plane_->name(); }

  /// Empty if none waits.
  [[nodiscard]] Connection accept();
  /// It never waits, since the data path calls it, and so does a signal handler that exits.
  [[nodiscard]] std::vector<tcp::Listener::Accepted> accept_sockets();
  [[nodiscard]] std::optional<Shortage> take_shortage();
  /// Sleeps until there is a connection or a shortage, or else for a tick.
  void wait();

 private:
  std::shared_ptr<ControlPlane> plane_ = ControlPlane::get();
  tcp::ServiceId id_;
  std::shared_ptr<Listening> port_;
  ServiceState state_;
};

}  // namespace riser
