// A rank's side of its dealings with the bootstrap root.
#pragma once

#include <memory>
#include <optional>

#include "base/timeout.hpp"
#include "bootstrap/bootstrap.hpp"
#include "bootstrap/root.hpp"

namespace riser {

/// Gets a rank its status and the rank directory. It lives until all ranks have met.
class BootstrapClient {
 public:
  /// On the bootstrap root's node, it returns with the rank attached.
  BootstrapClient(JobId id, const JoinRequest& join_request);

  [[nodiscard]] bool is_at_home() const { return at_home_; }
  /// Null until the rank is attached.
  [[nodiscard]] const std::shared_ptr<Watchdog>& watchdog() const { return watchdog_; }
  /// On another node, whose first rank makes the status table.
  void attach(SharedStatusTable table);

  /// Hears the bootstrap root, and throws if the ranks that are missing can no longer come.
  void check();
  /// What to sleep on between checks.
  [[nodiscard]] pollfd watched() const;

  [[nodiscard]] bool has_directory() const { return rosters_ >= rosters_due_; }
  void await_directory();
  [[nodiscard]] const RankDirectory& directory() const { return directory_; }
  /// Drawn by the bootstrap root, so that jobs with equal ids differ from here on.
  [[nodiscard]] std::uint64_t salt() const { return salt_; }
  /// Whether any rank is on another node than the bootstrap root, which then asks for contacts.
  [[nodiscard]] bool involves_network() const { return !at_home_ || directory_.node_count() > 1; }
  /// The next rank directory has everybody's.
  void send_contact(const Contact& contact);

  /// For the exception in flight. Lets the other ranks know, and throws its root cause.
  [[noreturn]] void give_up();

 private:
  void host_bootstrap_root();
  /// Calls on this node or over the network, until the bootstrap root answers.
  void call_bootstrap_root();
  [[nodiscard]] tcp::Socket try_network(const AbortCheck& abort_check);
  void enter_at_home();
  void keep_waiting();
  void hear(const std::string& message);
  void explain_hang_up() const;
  void complain(const Error& error) const;
  [[nodiscard]] Hello hello() const;
  [[nodiscard]] bool has_last_directory() const { return rosters_ >= (involves_network() ? 2 : 1); }

  JobId id_;
  const JoinRequest& join_request_;
  Timeout timeout_;
  Timeout quiet_;
  std::string awaited_;                  ///< For warnings and the timeout.
  std::optional<BootstrapRoot> hosted_;  ///< On rank 0, for an id without a creator.
  Connection bootstrap_root_;
  tcp::KeepAlive keep_alive_;
  bool at_home_ = false;
  bool hung_up_ = false;
  std::shared_ptr<Watchdog> watchdog_;
  RankDirectory directory_;
  std::uint64_t salt_ = 0;
  int rosters_ = 0;
  int rosters_due_ = 1;
};

}  // namespace riser
