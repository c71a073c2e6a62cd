// A rank's side of its dealings with the registrar.
#pragma once

#include <memory>
#include <optional>

#include "base/timeout.hpp"
#include "bootstrap/bootstrap.hpp"
#include "bootstrap/registrar.hpp"

namespace riser {

/// Gets a rank its seat and the roster. It lives until all ranks have met.
class Admission {
 public:
  /// On the registrar's node, it returns with the rank seated.
  Admission(JobId id, const Applicant& applicant);

  [[nodiscard]] bool is_at_home() const { return at_home_; }
  /// Null until the rank is seated.
  [[nodiscard]] const std::shared_ptr<Watchdog>& watchdog() const { return watchdog_; }
  /// On another node, whose first rank makes the board.
  void take_seat(SharedBoard board);

  /// Hears the registrar, and throws if the ranks that are missing can no longer come.
  void check();
  /// What to sleep on between checks.
  [[nodiscard]] pollfd watched() const;

  [[nodiscard]] bool has_roster() const { return rosters_ >= rosters_due_; }
  void await_roster();
  [[nodiscard]] const Roster& roster() const { return roster_; }
  /// Drawn by the registrar, so that jobs with equal ids differ from here on.
  [[nodiscard]] std::uint64_t salt() const { return salt_; }
  /// Whether any rank is on another node than the registrar, which then asks for contacts.
  [[nodiscard]] bool involves_network() const { return !at_home_ || roster_.node_count() > 1; }
  /// The next roster has everybody's.
  void send_contact(const Contact& contact);

  /// For the exception in flight. Lets the other ranks know, and throws its root cause.
  [[noreturn]] void give_up();

 private:
  void host_registrar();
  /// Calls on this node or over the network, until the registrar answers.
  void call_registrar();
  [[nodiscard]] tcp::Socket try_network(const Vigil& vigil);
  void enter_at_home();
  void keep_waiting();
  void hear(const std::string& message);
  void explain_hang_up() const;
  void complain(const Error& error) const;
  [[nodiscard]] Greeting greeting() const;
  [[nodiscard]] bool has_last_roster() const { return rosters_ >= (involves_network() ? 2 : 1); }

  JobId id_;
  const Applicant& applicant_;
  Timeout timeout_;
  Timeout quiet_;
  std::string awaited_;              ///< For warnings and the timeout.
  std::optional<Registrar> hosted_;  ///< On rank 0, for an id without a creator.
  Connection registrar_;
  tcp::Pulse pulse_;
  bool at_home_ = false;
  bool hung_up_ = false;
  std::shared_ptr<Watchdog> watchdog_;
  Roster roster_;
  std::uint64_t salt_ = 0;
  int rosters_ = 0;
  int rosters_due_ = 1;
};

}  // namespace riser
