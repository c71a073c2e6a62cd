#pragma once

#include <list>
#include <map>

#include "watch/mailbox.hpp"
#include "watch/mirror.hpp"
#include "watch/search.hpp"

namespace riser {

/// A rank's dealings with the boards of other nodes. Every rank takes calls, and the lowest of a
/// node that is neither frozen nor gone also makes them.
///
/// The nodes form a ring. Each calls the ranks after it, in order, until one is sound. So news
/// gets past those that are frozen or gone, and each node is watched by the one before it.
class Envoy {
 public:
  /// Listens, and takes all that it needs to be woken.
  Envoy(const Board& board, int rank);
  Envoy(const Envoy&) = delete;
  Envoy& operator=(const Envoy&) = delete;

  [[nodiscard]] std::uint16_t port() const { return listener_.port(); }

  /// Seats the other nodes' ranks. It comes before the rest.
  void set_out(Roster roster, const tcp::Secret& job, const tcp::Secret& secret);

  /// Passes on what is new here, and then serves for so long, or until there is news of a rank's
  /// fate or it is woken.
  void serve(double seconds);
  /// Any thread may call it.
  void wake();

  /// For a rank whose seat says that it has gone. The last of a node waits, for a short while,
  /// until a rank that stays has all that this board knows, so that nobody takes it for killed.
  void take_leave() noexcept;

 private:
  struct Link {
    enum class Farewell : std::uint8_t { none, due, sent };

    int peer;
    bool dialled;
    Mailbox mailbox;
    Mirror mirror;
    std::uint64_t wanted = board_time();
    std::uint64_t on_trial_since = wanted;  ///< Its opening, or else the farewell.
    Farewell farewell = Farewell::none;
    bool owes_receipt = false;
  };
  enum class Prospect : std::uint8_t { poor, open, sound };
  struct Wanted {
    Search search;
    bool in_this_round = false;
  };

  /// Says whether there is news of a rank's fate.
  bool do_round();
  /// Says whether it was woken.
  bool sleep(double seconds);

  void take_calls();
  Link& add_link(int peer, bool dialled, tcp::Socket socket);
  bool read(Link& link);
  void write(Link& link, Mirror::Scope scope);
  [[nodiscard]] Mirror::Scope due_scope();

  /// Says whether it has given up on a node.
  bool walk_ring();
  void reach_across();
  /// Says whether a link to the node serves, or soon may.
  bool reach_node(int node);
  /// Keeps or seeks a link.
  Prospect reach(int peer);
  Search& search_for(int peer, double silent_seconds = 0);
  void drop_unwanted();

  [[nodiscard]] std::optional<Presence> verdict_on(int node) const;
  void give_up_on(int node, Presence verdict);

  [[nodiscard]] bool attends(int rank) const { return board_.seat(rank).standing.load().attends(); }
  /// The rank that makes this node's calls, if any can.
  [[nodiscard]] std::optional<int> speaker() const;
  [[nodiscard]] bool has_nobody_to_tell() const;
  [[nodiscard]] tcp::Extension extension_of(int rank) const;

  const Board& board_;
  int rank_;
  tcp::Listener listener_;
  PrivateDescriptor bell_;

  Roster roster_;
  int node_ = 0;
  tcp::Secret job_{};
  tcp::Secret secret_{};

  std::list<Link> links_;
  std::map<int, Wanted> searches_;      ///< By rank.
  std::map<int, tcp::Address> proven_;  ///< By node.
  std::uint64_t last_round_ = 0;
  std::uint64_t awake_since_ = 0;
  std::uint64_t relayed_ = 0;
  std::uint64_t told_all_ = 0;
  bool leaving_ = false;
  bool has_receipt_ = false;
};

}  // namespace riser
