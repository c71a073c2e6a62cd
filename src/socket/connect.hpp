// Making and accepting TCP connections. Each end proves that it holds the job's secret without
// showing it. One thread uses each object at a time, and nothing blocks.
#pragma once

#include <poll.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/deadline.hpp"
#include "base/timeouts.hpp"
#include "riser/error.hpp"
#include "socket/address.hpp"
#include "socket/handshake.hpp"
#include "socket/socket.hpp"

namespace riser::tcp {

/// Listens at one port of some of this node's addresses. Unauthenticated and silent clients cannot
/// hold it up.
class Listener {
 public:
  struct Accepted {
    Socket socket;
    ServiceId service;
    std::uint64_t client;
  };
  /// The secret of a service id that this listener serves, or nothing.
  using SecretLookup = std::function<std::optional<Secret>(const ServiceId&)>;

  /// Listens at the local_addresses() if interfaces_are_limited(), and else at every address. With
  /// 0, the system picks the port.
  explicit Listener(std::uint16_t port = 0);
  /// Listens at those of these addresses that this node has, and fails if it has none.
  Listener(std::span<const Address> addresses, std::uint16_t port);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  [[nodiscard]] std::uint16_t port() const;
  /// Makes sure that it listens at these too, as far as this node has them.
  void extend(std::span<const Address> addresses);
  /// The connections that have passed the handshake since the last time. It throws a system error
  /// if this process cannot accept another socket, and may then be asked again.
  [[nodiscard]] std::vector<Accepted> poll(const SecretLookup& secret_of);
  /// How many connections are in the middle of a handshake.
  [[nodiscard]] std::size_t pending_count() const;
  /// Appends what to sleep on.
  void watch(std::vector<pollfd>& watched) const;

 private:
  struct PendingConnection;

  /// Takes the handshake as far as it can go. The socket is empty afterwards if that has ended.
  static void serve(PendingConnection& pending, const SecretLookup& secret_of,
                    std::vector<Accepted>& accepted);
  void make_room();
  /// Returns an errno, or 0.
  [[nodiscard]] int listen_at(std::span<const Address> addresses, std::uint16_t port);
  void accept_from(const Socket& socket, const SecretLookup& secret_of,
                   std::vector<Accepted>& accepted);

  std::vector<Socket> sockets_;
  std::vector<PendingConnection> pending_;  ///< The oldest first.
};

/// No address answered with the secret. The text says what each did.
class ConnectError : public Error {
 public:
  ConnectError(const std::string& text, bool node_answered, bool process_silent = false,
               ErrorCode code = ErrorCode::remote)
      : Error(code, text), refused(node_answered), unresponsive(process_silent) {}

  /// Every address answered, but as somebody else or with nobody listening. Otherwise some were
  /// silent or out of reach.
  bool refused;
  /// An address took the connection and then said nothing, as a frozen process would.
  bool unresponsive;
};

/// Tries a peer's addresses side by side, each with a short head start on the next, and those on
/// one of this node's subnets first. Call poll() at each tick, and when a socket is ready.
class AsyncConnect {
 public:
  /// A timeout of 0 has no end.
  AsyncConnect(std::span<const Address> addresses, const ServiceId& service, const Secret& secret,
               std::uint64_t client, double timeout_seconds = timeouts::kConnect);
  AsyncConnect(AsyncConnect&&) noexcept;
  AsyncConnect& operator=(AsyncConnect&&) noexcept;
  ~AsyncConnect();

  /// From now on, the timeout does not run out while an address is unresponsive and its node alive.
  /// So a frozen peer is waited for on one connection, where new ones would fill its queue.
  void wait_for_unresponsive() { waits_for_unresponsive_ = true; }

  /// Empty until an address has answered. The listener accepts that one alone. Throws ConnectError
  /// when none is left, or a system error if this process cannot make a socket.
  [[nodiscard]] Socket poll();
  void watch(std::vector<pollfd>& watched) const;

 private:
  struct Attempt;

  [[nodiscard]] bool next_is_due() const;
  void connect(Attempt& attempt) const;
  /// Whether this attempt has now been answered, and taken.
  [[nodiscard]] bool advance(Attempt& attempt) const;
  [[nodiscard]] bool has_unresponsive() const;
  [[noreturn]] void give_up();

  ServiceId service_;
  Secret secret_;
  std::uint64_t client_;
  Deadline timeout_;
  bool waits_for_unresponsive_ = false;
  std::vector<Attempt> attempts_;
  std::size_t started_ = 0;
};

}  // namespace riser::tcp
