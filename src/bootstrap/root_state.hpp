#pragma once

#include <map>
#include <optional>
#include <vector>

#include "bootstrap/unix_listener.hpp"
#include "ras/rank_directory.hpp"
#include "socket/message_socket.hpp"

namespace riser {

/// The bootstrap root's record of one id, from its making until the ranks can watch each other. It
/// never waits.
///
/// Once all ranks have connected, each gets the rank directory. If all are on this node, it ends
/// when they are attached. Otherwise each rank, once attached, sends its contact, and it ends with
/// a rank directory that has them all.
class RootState {
 public:
  explicit RootState(JobId id) : id_(std::move(id)) {}

  [[nodiscard]] const JobId& id() const { return id_; }

  /// Hands a holder of the secret the status table, or the reason why the job cannot start.
  void handle_hello(UnixListener::Accepted accepted);
  /// For a client on another node, which has proved that it holds the secret.
  void handle_remote_hello(MessageSocket socket, const Hello& hello);
  /// Receives from the ranks, looks for any that have failed, and says whether its work is done.
  bool review();
  /// Fails the ranks that wait, and all that come later.
  void refuse(const Error& error);

  [[nodiscard]] bool is_under_way() const { return table_.has_value(); }
  [[nodiscard]] bool has_failed() const { return failure_.has_value(); }
  /// Adds the connections to the admitted ranks. They stay, so that each end learns if the other
  /// dies.
  void watch(std::vector<pollfd>& watched) const;

 private:
  struct JoinError {
    Hello hello;
    Deadline grace;
  };
  struct AdmittedRank {
    MessageSocket socket;
    std::uint64_t node;  ///< 0 for the bootstrap root's.
    std::uint64_t process;
    bool has_contact = false;
    std::string sent_missing = {};
  };

  [[nodiscard]] std::optional<Error> validate(const Hello& hello) const;
  /// Says whether the hello was only a join error.
  bool record_join_error(const Hello& hello);
  /// Throws the reason why this client cannot be admitted.
  void prepare_to_admit(const Hello& hello);
  void admit(const Hello& hello, MessageSocket socket, std::uint64_t node);
  void send_directory();

  /// Returns what the rank's messages mean for the job.
  std::optional<Error> receive_from(int rank, AdmittedRank& admitted);
  void send_missing();
  [[nodiscard]] bool is_vacant(int rank) const;
  [[nodiscard]] bool is_complete() const;
  void close(const Error& cause);

  JobId id_;
  std::uint64_t salt_ = random_number();
  std::optional<SharedStatusTable> table_;
  std::map<int, AdmittedRank> admitted_;
  RankDirectory directory_;
  bool involves_network_ = false;
  int contacts_ = 0;
  std::uint64_t missing_sent_at_ = 0;
  std::vector<JoinError> join_errors_;
  std::optional<Error> failure_;
};

}  // namespace riser
