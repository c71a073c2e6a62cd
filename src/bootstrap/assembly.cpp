// From a rank's admission to its first meeting. The ranks of a node form a star around its first
// rank, the hub, and the hubs form a binary tree.
#include "base/error.hpp"
#include "bootstrap/admission.hpp"
#include "watch/envoy.hpp"
#include "watch/watchdog.hpp"

namespace riser {
namespace {

int parent_of(int node) { return (node - 1) / 2; }

bool is_below(int node, int top) {
  while (node > top) node = parent_of(node);
  return node == top;
}

class Assembly {
 public:
  Assembly(const JobId& id, const Applicant& applicant)
      : id_(id), rank_(applicant.rank), size_(applicant.size), admission_(id, applicant) {}

  std::unique_ptr<Bootstrap> join() try {
    await_roster();
    JobId salted = id_.child(std::to_string(admission_.salt()));
    if (admission_.involves_network()) {
      id_ = salted;
      doorway_.reset();
    }
    if (is_hub()) {
      gather_spokes();
    } else {
      call_hub();
    }
    if (spans_nodes()) {
      join_nodes();
    } else if (admission_.involves_network()) {
      admission_.send_contact({});
      admission_.await_roster();
    }
    auto bootstrap = std::make_unique<Bootstrap>(admission_.watchdog(), std::move(salted), roster(),
                                                 std::move(tree_));
    if (spans_nodes()) {
      bootstrap->all_gather("");
    } else {
      admission_.watchdog()->end_meeting();
    }
    return bootstrap;
  } catch (const std::exception&) {
    admission_.give_up();
  }

 private:
  [[nodiscard]] const Roster& roster() const { return admission_.roster(); }
  [[nodiscard]] bool spans_nodes() const { return roster().node_count() > 1; }
  [[nodiscard]] int node() const { return roster().node_of(rank_); }
  [[nodiscard]] int hub_of(int node) const { return roster().ranks_on(node).front(); }
  [[nodiscard]] bool is_hub() const { return hub_of(node()) == rank_; }

  Connection connect(PrivateDescriptor socket, int peer) {
    return {std::move(socket), formatted("rank {}", peer), vigil_};
  }

  /// Rank 0 is a hub for certain, and on one node its spokes may have the roster first.
  void await_roster() {
    if (rank_ != 0) return admission_.await_roster();
    doorway_.emplace(root_socket(id_));
    for (admission_.check(); !admission_.has_roster(); admission_.check()) take_calls();
  }

  /// The registrar has checked every real rank, so anything else is a stranger.
  void take_calls() {
    const pollfd registrar = admission_.watched();
    for (Doorway::Caller& caller : doorway_->await(false, {&registrar, 1})) {
      const int peer = caller.greeting.rank;
      if (!caller.greeting.opens(id_) || peer <= rank_ || peer >= size_ || spokes_.contains(peer))
        continue;
      const Connection& spoke = spokes_[peer] = connect(std::move(caller.socket), peer);
      if (board_file_) spoke.send_descriptor(*board_file_);
    }
  }

  /// On a node without the registrar, it also makes the board and hands that out.
  void gather_spokes() {
    if (!admission_.is_at_home()) {
      SharedBoard board = SharedBoard::create(size_);
      board_file_ = PrivateDescriptor(duplicate(board.file()));
      admission_.take_seat(std::move(board));
    }
    const std::size_t expected = roster().ranks_on(node()).size() - 1;
    if (!doorway_ && expected > 0) doorway_.emplace(root_socket(id_));
    while (spokes_.size() < expected) {
      admission_.check();
      take_calls();
    }
    doorway_.reset();
    board_file_ = {};
    // A spoke that gets its board here is seated by its next word.
    for (auto& [peer, spoke] : spokes_) {
      if (!admission_.is_at_home()) static_cast<void>(spoke.receive());
    }
    for (auto& [peer, spoke] : spokes_) {
      send_answer(spoke, id_, std::nullopt);
      tree_.add_spoke(peer, std::move(spoke));
    }
  }

  void call_hub() {
    Connection hub =
        connect(PrivateDescriptor(dial_patiently(root_socket(id_), vigil_)), hub_of(node()));
    Greeting::to(id_, rank_, size_, 0).send(hub);
    if (!admission_.is_at_home()) {
      admission_.take_seat(SharedBoard(hub.receive_descriptor()));
      hub.send("");
    }
    receive_answer(hub, id_);
    tree_.set_hub(std::move(hub));
  }

  [[nodiscard]] std::vector<int> nodes_below() const {
    std::vector<int> nodes;
    for (int other = 1; is_hub() && other < roster().node_count(); ++other) {
      if (parent_of(other) == node()) nodes.push_back(other);
    }
    return nodes;
  }

  [[nodiscard]] tcp::Extension extension_of(int node) const {
    return {id_.name, (std::uint64_t{3} << 62) + static_cast<std::uint64_t>(node)};
  }

  void join_nodes() {
    Watchdog& watchdog = *admission_.watchdog();
    auto envoy = std::make_unique<Envoy>(watchdog.board(), rank_);
    std::optional<tcp::Listener> listener;
    if (!nodes_below().empty()) listener.emplace();
    const bool offers = is_hub() || tcp::interfaces_are_limited();
    admission_.send_contact({envoy->port(), listener ? listener->port() : std::uint16_t{0},
                             offers ? addresses_to_offer() : std::vector<tcp::Address>()});
    admission_.await_roster();
    envoy->set_out(roster(), id_.name, id_.join_secret);
    watchdog.employ(std::move(envoy));
    if (is_hub() && node() != 0) call_parent();
    if (listener) take_branches(*listener);
  }

  void call_parent() {
    const int parent = parent_of(node());
    const int peer = hub_of(parent);
    try {
      tree_.set_trunk(connect(
          call(with_port(roster().addresses_of(parent), roster().contact_of(peer).meeting_port),
               extension_of(parent), id_.join_secret, node(), vigil_),
          peer));
    } catch (const tcp::Unanswered& outcome) {
      const std::string text =
          formatted("rank {} cannot reach rank {}: {}. Check the firewall and NCCL_SOCKET_IFNAME",
                    rank_, peer, outcome.what());
      if (outcome.refused) throw HungUp(ErrorCode::remote, text);
      throw Error(ErrorCode::remote, text);
    }
  }

  void take_branches(tcp::Listener& listener) {
    const auto directory = [&](const tcp::Extension& callee) {
      return callee == extension_of(node()) ? std::optional(id_.join_secret) : std::nullopt;
    };
    for (std::vector<int> missing = nodes_below(); !missing.empty();) {
      admission_.check();
      std::vector<pollfd> watched;
      listener.watch(watched);
      poll(watched.data(), watched.size(), kPollMilliseconds);
      for (tcp::Listener::Call& call : listener.poll(directory)) {
        const auto branch = static_cast<int>(call.caller);
        if (std::erase(missing, branch) == 0) continue;
        std::vector<int> ranks;
        for (int rank = 0; rank < size_; ++rank) {
          if (is_below(roster().node_of(rank), branch)) ranks.push_back(rank);
        }
        tree_.add_branch(std::move(ranks), connect(std::move(call.socket), hub_of(branch)));
      }
    }
  }

  JobId id_;
  int rank_;
  int size_;
  Admission admission_;
  Vigil vigil_ = [this] { admission_.check(); };
  std::optional<Doorway> doorway_;
  PrivateDescriptor board_file_;
  std::map<int, Connection> spokes_;
  MeetingTree tree_{rank_, size_};
};

}  // namespace

std::unique_ptr<Bootstrap> join_job(const JobId& id, const Applicant& applicant) {
  return Assembly(id, applicant).join();
}

}  // namespace riser
