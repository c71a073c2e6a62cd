#pragma once

#include <list>
#include <map>

#include "bootstrap/job_id.hpp"
#include "ras/reconnect.hpp"
#include "ras/status_sync.hpp"
#include "socket/service.hpp"

namespace riser {

/// Keeps this node's status table in sync with those of other nodes. Every rank accepts
/// connections. A node's leader, its lowest rank that is neither frozen nor gone, also makes them.
///
/// The nodes form a ring. Each leader connects to the ranks after its node, in order, until one is
/// healthy. So updates get past those that are frozen or gone, and each node is watched by the one
/// before it.
class RasNetwork {
 public:
  /// Other nodes can connect from now on. `wake` asks for a call of serve().
  RasNetwork(const StatusTable& table, int rank, JobId id, std::function<void()> wake);
  RasNetwork(const RasNetwork&) = delete;
  RasNetwork& operator=(const RasNetwork&) = delete;

  /// Adds the other nodes' ranks to the status table. Call it before the members below.
  void start(RankDirectory directory);

  /// Takes in what has come, and posts what is new here. Says whether a rank's lifecycle has
  /// changed. Call it at each tick, and when woken.
  bool serve();

  /// In place of serve(), for a rank whose status says that it has gone. Says whether it is done.
  /// The last of a node waits, for a short while, until a rank that stays has all that this status
  /// table knows, so that nobody takes it for killed.
  bool leave() noexcept;

 private:
  struct Link {
    enum class Goodbye : std::uint8_t { none, due, sent };

    int peer;
    bool outgoing;
    Connection connection;
    StatusSync sync;
    std::uint64_t wanted = node_time();
    std::uint64_t head_start_since = wanted;  ///< Its opening, or else the goodbye.
    Goodbye goodbye = Goodbye::none;
    bool owes_ack = false;
    Connection::Stage stage = Connection::Stage::open;  ///< As of before it was last read.
  };
  enum class LinkHealth : std::uint8_t { failing, pending, healthy };
  struct Wanted {
    Reconnect reconnect;
    bool in_this_round = false;
  };

  void accept_connections();
  Link& add_link(int peer, bool outgoing, Connection connection);
  bool read(Link& link);
  void write(Link& link, StatusSync::Scope scope);
  [[nodiscard]] StatusSync::Scope due_scope();

  /// Says whether it has marked a node as lost.
  bool walk_ring();
  void reach_across();
  /// Says whether a link to the node serves, or soon may.
  bool reach_node(int node);
  /// Keeps or seeks a link.
  LinkHealth reach(int peer);
  Reconnect& reconnect_for(int peer, double silent_seconds = 0);
  void drop_unwanted();

  [[nodiscard]] std::optional<Presence> presumed_presence(int node) const;
  void mark_lost(int node, Presence presence);

  [[nodiscard]] bool is_active(int rank) const {
    return table_.status(rank).state.load().is_active();
  }
  /// The rank that makes this node's connections, if any can.
  [[nodiscard]] std::optional<int> leader() const;
  [[nodiscard]] bool has_no_live_peer() const;

  const StatusTable& table_;
  int rank_;
  JobId id_;
  std::function<void()> wake_;
  Service service_;

  RankDirectory directory_;
  int node_ = 0;

  std::list<Link> links_;
  std::map<int, Wanted> reconnects_;    ///< By rank.
  std::map<int, tcp::Address> proven_;  ///< By node.
  std::uint64_t last_round_ = 0;
  std::uint64_t awake_since_ = 0;
  std::uint64_t relayed_ = 0;
  std::uint64_t sent_all_ = 0;
  bool leaving_ = false;
  Deadline goodbye_{0};
  bool has_ack_ = false;
};

}  // namespace riser
