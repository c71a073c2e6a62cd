// Keeps the status tables of two nodes alike. What a status table says of a rank only ever moves
// forward, so an update may come twice, late or by two paths, and from several ranks at once.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "bootstrap/rank_directory.hpp"

namespace riser {

/// One end of a connection between status tables. It remembers what the other end is known to have.
///
/// A message is about one rank. It has the rank's journal as it was after its status was read, and
/// is applied journal first, so that no status table shows a rank as gone and its last call as
/// unfinished.
class StatusSync {
 public:
  /// Each includes those before it.
  enum class Scope : std::uint8_t {
    lifecycle,  ///< The ranks that have started, failed or gone, or whose child has changed.
    relayed,    ///< The calls of other nodes' ranks.
    all,        ///< Those of this node's, and everybody's heartbeat.
  };
  enum class Update : std::uint8_t {
    routine,
    lifecycle,
    presumed_lost,  ///< The other end takes this node for lost.
  };

  StatusSync(const StatusTable& table, const RankDirectory& directory, int own_node,
             int other_node);

  /// Hands `post` a message for each rank of which the other end lacks something.
  void send_updates(Scope scope, const std::function<void(const std::string&)>& post);
  /// Throws if the message is malformed.
  Update receive(std::string_view message);

 private:
  struct Lifecycle {
    RankState state;
    std::uint16_t failed;
    std::uint32_t child_changes;

    friend bool operator==(const Lifecycle&, const Lifecycle&) = default;
  };
  struct Count {
    std::uint64_t started;
    std::uint64_t finished;

    friend bool operator==(const Count&, const Count&) = default;
  };
  struct Calls {
    Count count;
    bool signed_last;  ///< A card's signature may land after its count.

    friend bool operator==(const Calls&, const Calls&) = default;
  };
  struct Known {
    Lifecycle lifecycle;
    Count barriers;
    std::uint64_t remote_heartbeat;
    std::uint64_t revision;
    std::map<std::uint32_t, Calls> calls;  ///< By op sequence.
  };

  [[nodiscard]] Lifecycle lifecycle_of(int rank) const;
  [[nodiscard]] Calls calls_of(int rank, OpSequence sequence) const;

  void send_rank(int rank, Scope scope, const std::function<void(const std::string&)>& post);
  void write_calls(int rank, MessageWriter& message);
  void write_status(int rank, const Lifecycle& lifecycle, const Count& barriers,
                    MessageWriter& message);
  void read_calls(int rank, MessageReader& message);
  Update read_status(int rank, MessageReader& message);

  const StatusTable* table_;
  const RankDirectory* directory_;
  int own_node_;
  int other_node_;
  std::vector<Known> known_;
};

}  // namespace riser
