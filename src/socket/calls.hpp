// Making and taking calls, in which each end proves that it holds the job's secret without showing
// it. One thread uses each object at a time, and nothing blocks.
#pragma once

#include <poll.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/deadline.hpp"
#include "riser/error.hpp"
#include "socket/address.hpp"
#include "socket/handshake.hpp"
#include "socket/socket.hpp"

namespace riser::tcp {

/// Listens at one port of some of this node's addresses. Strangers and silent callers cannot
/// hold it up.
class Listener {
 public:
  struct Call {
    Socket socket;
    ServiceId callee;
    std::uint64_t caller;
  };
  /// The secret of a service id that this listener serves, or nothing.
  using Directory = std::function<std::optional<Secret>(const ServiceId&)>;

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
  /// The calls that have proved themselves since the last time. It throws a system error if this
  /// process cannot take another socket, and may then be asked again.
  [[nodiscard]] std::vector<Call> poll(const Directory& directory);
  /// How many callers are in the middle of a handshake.
  [[nodiscard]] std::size_t visitors() const;
  /// Appends what to sleep on.
  void watch(std::vector<pollfd>& watched) const;

 private:
  struct Visitor;

  /// Takes the handshake as far as it can go. The socket is empty afterwards if that has ended.
  static void serve(Visitor& visitor, const Directory& directory, std::vector<Call>& calls);
  void make_room();
  /// Returns an errno, or 0.
  [[nodiscard]] int listen_at(std::span<const Address> addresses, std::uint16_t port);
  void accept_from(const Socket& socket, const Directory& directory, std::vector<Call>& calls);

  std::vector<Socket> sockets_;
  std::vector<Visitor> visitors_;  ///< The oldest first.
};

/// No address answered with the secret. The text says what each did.
class Unanswered : public Error {
 public:
  Unanswered(const std::string& text, bool node_answered, bool process_silent = false)
      : Error(ErrorCode::remote, text), refused(node_answered), unheard(process_silent) {}

  /// Every address answered, but as somebody else or with nobody listening. Otherwise some were
  /// silent or out of reach.
  bool refused;
  /// An address took the connection and then said nothing, as a frozen process would.
  bool unheard;
};

/// Tries a peer's addresses side by side, each with a short head start on the next, and those on
/// one of this node's subnets first.
class Dial {
 public:
  /// How often poll() wants to be called, besides when there is news.
  static constexpr int kPollMilliseconds = 50;

  /// A timeout of 0 has no end.
  Dial(std::span<const Address> addresses, const ServiceId& callee, const Secret& secret,
       std::uint64_t caller, double timeout_seconds = 8);
  Dial(Dial&&) noexcept;
  Dial& operator=(Dial&&) noexcept;
  ~Dial();

  /// From now on, timeout does not run out while an address is unheard and its node alive. So
  /// a frozen peer is waited for on one connection, where new dials would fill its queue.
  void wait_for_the_unheard() { waits_for_the_unheard_ = true; }

  /// Empty until an address has answered. The listener gets a Call for that one alone. Throws
  /// Unanswered when none is left, or a system error if this process cannot make a socket.
  [[nodiscard]] Socket poll();
  void watch(std::vector<pollfd>& watched) const;

 private:
  struct Attempt;

  [[nodiscard]] bool next_is_due() const;
  void connect(Attempt& attempt) const;
  /// Whether this attempt has now been answered, and taken.
  [[nodiscard]] bool advance(Attempt& attempt) const;
  [[nodiscard]] bool has_unheard() const;
  [[noreturn]] void give_up();

  ServiceId callee_;
  Secret secret_;
  std::uint64_t caller_;
  Deadline timeout_;
  bool waits_for_the_unheard_ = false;
  std::vector<Attempt> attempts_;
  std::size_t started_ = 0;
};

}  // namespace riser::tcp
