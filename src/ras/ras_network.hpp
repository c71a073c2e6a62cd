#pragma once

#include <list>
#include <map>

#include "ras/reconnect.hpp"
#include "ras/status_sync.hpp"
#include "socket/message_socket.hpp"

namespace riser {

/// A rank's dealings with the status tables of other nodes. Every rank takes calls, and the lowest
/// of a node that is neither frozen nor gone also makes them.
///
/// The nodes form a ring. Each calls the ranks after it, in order, until one is sound. So news
/// gets past those that are frozen or gone, and each node is watched by the one before it.
class RasNetwork {
 public:
  /// Listens, and takes all that it needs to be woken.
  RasNetwork(const StatusTable& table, int rank);
  RasNetwork(const RasNetwork&) = delete;
  RasNetwork& operator=(const RasNetwork&) = delete;

  [[nodiscard]] std::uint16_t port() const { return listener_.port(); }

  /// Enters the other nodes' ranks. It comes before the rest.
  void set_out(RankDirectory directory, const tcp::Secret& job, const tcp::Secret& secret);

  /// Passes on what is new here, and then serves for so long, or until there is news of a rank's
  /// fate or it is woken.
  void serve(double seconds);
  /// Any thread may call it.
  void wake();

  /// For a rank whose status says that it has gone. The last of a node waits, for a short while,
  /// until a rank that stays has all that this status table knows, so that nobody takes it for
  /// killed.
  void take_leave() noexcept;

 private:
  struct Link {
    enum class Farewell : std::uint8_t { none, due, sent };

    int peer;
    bool dialled;
    MessageSocket socket;
    StatusSync sync;
    std::uint64_t wanted = node_time();
    std::uint64_t on_trial_since = wanted;  ///< Its opening, or else the farewell.
    Farewell farewell = Farewell::none;
    bool owes_receipt = false;
  };
  enum class Prospect : std::uint8_t { poor, open, sound };
  struct Wanted {
    Reconnect reconnect;
    bool in_this_round = false;
  };

  /// Says whether there is news of a rank's fate.
  bool do_round();
  /// Says whether it was woken.
  bool sleep(double seconds);

  void take_calls();
  Link& add_link(int peer, bool dialled, tcp::Socket socket);
  bool read(Link& link);
  void write(Link& link, StatusSync::Scope scope);
  [[nodiscard]] StatusSync::Scope due_scope();

  /// Says whether it has given up on a node.
  bool walk_ring();
  void reach_across();
  /// Says whether a link to the node serves, or soon may.
  bool reach_node(int node);
  /// Keeps or seeks a link.
  Prospect reach(int peer);
  Reconnect& reconnect_for(int peer, double silent_seconds = 0);
  void drop_unwanted();

  [[nodiscard]] std::optional<Presence> verdict_on(int node) const;
  void give_up_on(int node, Presence verdict);

  [[nodiscard]] bool attends(int rank) const { return table_.status(rank).state.load().attends(); }
  /// The rank that makes this node's calls, if any can.
  [[nodiscard]] std::optional<int> speaker() const;
  [[nodiscard]] bool has_nobody_to_tell() const;
  [[nodiscard]] tcp::ServiceId service_id_of(int rank) const;

  const StatusTable& table_;
  int rank_;
  tcp::Listener listener_;
  PrivateDescriptor bell_;

  RankDirectory directory_;
  int node_ = 0;
  tcp::Secret job_{};
  tcp::Secret secret_{};

  std::list<Link> links_;
  std::map<int, Wanted> reconnects_;    ///< By rank.
  std::map<int, tcp::Address> proven_;  ///< By node.
  std::uint64_t last_round_ = 0;
  std::uint64_t awake_since_ = 0;
  std::uint64_t relayed_ = 0;
  std::uint64_t told_all_ = 0;
  bool leaving_ = false;
  bool has_receipt_ = false;
};

}  // namespace riser
