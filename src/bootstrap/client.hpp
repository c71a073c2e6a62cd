// A rank's connection to the bootstrap root.
#pragma once

#include <memory>
#include <optional>

#include "base/deadline.hpp"
#include "bootstrap/bootstrap.hpp"
#include "bootstrap/root.hpp"

namespace riser {

/// Takes a rank's status table, which it keeps from then on, and posts the rank as joining.
using Attach = std::function<AbortHooks(SharedStatusTable)>;

/// Gets a rank its status table and the rank directory. It lives until all ranks have joined.
class BootstrapClient {
 public:
  /// On the bootstrap root's node, it returns with the rank attached.
  BootstrapClient(JobId id, const JoinRequest& join_request, const RankAddress& address,
                  Attach attach);

  [[nodiscard]] bool is_on_root_node() const { return on_root_node_; }
  // For a rank that is attached.
  [[nodiscard]] RankStatus& status() const { return table_.value().status(join_request_.rank); }
  [[nodiscard]] const AbortHooks& hooks() const { return hooks_; }
  /// On another node, whose first rank makes the status table.
  void attach(SharedStatusTable table);

  /// Receives from the bootstrap root, and throws if the ranks that are missing can no longer come.
  void check();

  [[nodiscard]] bool has_directory() const { return directories_ >= directories_due_; }
  void await_directory();
  [[nodiscard]] const RankDirectory& directory() const { return directory_; }
  /// Drawn by the bootstrap root, so that jobs with equal ids differ from here on.
  [[nodiscard]] std::uint64_t salt() const { return salt_; }
  /// Whether any rank is on another node than the bootstrap root, which then asks for contacts.
  [[nodiscard]] bool involves_network() const {
    return !on_root_node_ || directory_.node_count() > 1;
  }
  /// The next rank directory has everybody's.
  void send_contact(const Contact& contact);

  /// For the exception in flight. Lets the other ranks know, and returns its root cause.
  [[nodiscard]] Error give_up();
  /// After that, waits a moment to learn whether the others had been told to go on already.
  [[nodiscard]] bool others_go_on();

 private:
  void host_root();
  /// Connects on this node or over the network, until the bootstrap root answers.
  void connect_to_root();
  /// These say whether it has. They fail unless rank 0 is to run it, and may yet do so.
  [[nodiscard]] bool try_this_node(const AbortCheck& abort_check);
  [[nodiscard]] bool try_network(const AbortCheck& abort_check);
  void await_table();
  [[noreturn]] void fail_as_unknown() const;
  void keep_waiting();
  void handle_message(Message received);
  void explain_hang_up() const;
  void send_join_error(const Error& error);
  [[nodiscard]] bool has_last_directory() const {
    return directories_ >= (involves_network() ? 2 : 1);
  }

  JobId id_;
  const JoinRequest& join_request_;
  Hello hello_;
  Attach attach_;
  Timeout timeout_;
  Timeout next_warning_;
  std::string awaited_;                  ///< For warnings and the timeout.
  std::optional<BootstrapRoot> hosted_;  ///< On rank 0, for an id without a creator.
  BlockingConnection root_;
  bool on_root_node_ = false;
  bool hung_up_ = false;
  std::optional<StatusTable> table_;
  AbortHooks hooks_;
  RankDirectory directory_;
  std::uint64_t salt_ = 0;
  int directories_ = 0;
  int directories_due_ = 1;
};

}  // namespace riser
