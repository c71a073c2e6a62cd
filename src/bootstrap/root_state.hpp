#pragma once

#include <map>
#include <optional>
#include <vector>

#include "bootstrap/hello.hpp"
#include "socket/connection.hpp"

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

  /// Admits a holder of the secret, or tells it why the job cannot start. One of this node gets the
  /// status table. The connection stays, so that each end learns if the other dies.
  void handle_hello(Connection client, const Hello& hello);
  /// Receives from the ranks, looks for any that have failed, and says whether its work is done.
  bool review();
  /// Fails the ranks that wait, and all that come later.
  void refuse(const Error& error);

  [[nodiscard]] bool is_under_way() const { return table_.has_value(); }
  [[nodiscard]] bool has_failed() const { return failure_.has_value(); }

 private:
  struct JoinError {
    Hello hello;
    Deadline grace;
  };
  struct AdmittedRank {
    Connection connection;
    std::uint64_t node;  ///< 0 for the bootstrap root's.
    RankAddress address;
    bool has_contact = false;
    std::string sent_missing = {};
  };

  [[nodiscard]] std::optional<Error> validate(const Hello& hello, bool is_local) const;
  /// Says whether the hello was only a join error.
  bool record_join_error(const Hello& hello);
  /// Throws the reason why this client cannot be admitted.
  void prepare_to_admit(const Connection& client, const Hello& hello);
  void admit(Connection client, const Hello& hello);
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
