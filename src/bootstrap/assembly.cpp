// From a rank's admission to its first barrier. The ranks of a node form a star around its first
// rank, the hub, and the hubs form a binary tree.
#include "base/error.hpp"
#include "bootstrap/client.hpp"
#include "ras/ras_network.hpp"
#include "ras/watchdog.hpp"

namespace riser {
namespace {

int parent_of(int node) { return (node - 1) / 2; }

bool is_below(int node, int top) {
  while (node > top) node = parent_of(node);
  return node == top;
}

class Assembly {
 public:
  Assembly(const JobId& id, const JoinRequest& join_request)
      : id_(id), rank_(join_request.rank), size_(join_request.size), client_(id, join_request) {}

  JoinedRank join() try {
    await_directory();
    JobId salted = id_.child(std::to_string(client_.salt()));
    if (client_.involves_network()) {
      id_ = salted;
      unix_listener_.reset();
    }
    if (is_hub()) {
      gather_spokes();
    } else {
      call_hub();
    }
    if (spans_nodes()) {
      join_nodes();
    } else if (client_.involves_network()) {
      client_.send_contact({});
      client_.await_directory();
    }
    auto bootstrap = std::make_unique<Bootstrap>(*client_.watchdog(), std::move(salted),
                                                 directory(), std::move(tree_));
    if (spans_nodes()) {
      bootstrap->all_gather("");
    } else {
      client_.watchdog()->end_barrier();
    }
    return {client_.watchdog(), std::move(bootstrap)};
  } catch (const std::exception&) {
    client_.give_up();
  }

 private:
  [[nodiscard]] const RankDirectory& directory() const { return client_.directory(); }
  [[nodiscard]] bool spans_nodes() const { return directory().node_count() > 1; }
  [[nodiscard]] int node() const { return directory().node_of(rank_); }
  [[nodiscard]] int hub_of(int node) const { return directory().ranks_on(node).front(); }
  [[nodiscard]] bool is_hub() const { return hub_of(node()) == rank_; }

  Connection connect(PrivateDescriptor socket, int peer) {
    return {std::move(socket), formatted("rank {}", peer), abort_check_};
  }

  /// Rank 0 is a hub for certain, and on one node its spokes may have the rank directory first.
  void await_directory() {
    if (rank_ != 0) return client_.await_directory();
    unix_listener_.emplace(hub_socket(id_));
    for (client_.check(); !client_.has_directory(); client_.check()) take_calls();
  }

  /// The bootstrap root has checked every real rank, so anything else is a stranger.
  void take_calls() {
    const pollfd bootstrap_root = client_.watched();
    for (UnixListener::Caller& caller : unix_listener_->await(false, {&bootstrap_root, 1})) {
      const int peer = caller.hello.rank;
      if (!caller.hello.opens(id_) || peer <= rank_ || peer >= size_ || spokes_.contains(peer))
        continue;
      const Connection& spoke = spokes_[peer] = connect(std::move(caller.socket), peer);
      if (table_file_) spoke.send_descriptor(*table_file_);
    }
  }

  /// On a node without the bootstrap root, it also makes the status table and hands that out.
  void gather_spokes() {
    if (!client_.is_at_home()) {
      SharedStatusTable table = SharedStatusTable::create(size_);
      table_file_ = PrivateDescriptor(duplicate(table.file()));
      client_.attach(std::move(table));
    }
    const std::size_t expected = directory().ranks_on(node()).size() - 1;
    if (!unix_listener_ && expected > 0) unix_listener_.emplace(hub_socket(id_));
    while (spokes_.size() < expected) {
      client_.check();
      take_calls();
    }
    unix_listener_.reset();
    table_file_ = {};
    // A spoke that gets its status table here is attached by its next word.
    for (auto& [peer, spoke] : spokes_) {
      if (!client_.is_at_home()) static_cast<void>(spoke.receive());
    }
    for (auto& [peer, spoke] : spokes_) {
      send_answer(spoke, id_, std::nullopt);
      tree_.add_spoke(peer, std::move(spoke));
    }
  }

  void call_hub() {
    Connection hub =
        connect(PrivateDescriptor(dial_patiently(hub_socket(id_), abort_check_)), hub_of(node()));
    Hello::to(id_, rank_, size_, 0).send(hub);
    if (!client_.is_at_home()) {
      client_.attach(SharedStatusTable(hub.receive_descriptor()));
      hub.send("");
    }
    receive_answer(hub, id_);
    tree_.set_hub(std::move(hub));
  }

  [[nodiscard]] std::vector<int> nodes_below() const {
    std::vector<int> nodes;
    for (int other = 1; is_hub() && other < directory().node_count(); ++other) {
      if (parent_of(other) == node()) nodes.push_back(other);
    }
    return nodes;
  }

  [[nodiscard]] tcp::ServiceId service_id_of(int node) const {
    return {id_.name, (std::uint64_t{3} << 62) + static_cast<std::uint64_t>(node)};
  }

  void join_nodes() {
    Watchdog& watchdog = *client_.watchdog();
    auto ras_network = std::make_unique<RasNetwork>(watchdog.table(), rank_);
    std::optional<tcp::Listener> listener;
    if (!nodes_below().empty()) listener.emplace();
    const bool offers = is_hub() || tcp::interfaces_are_limited();
    client_.send_contact({ras_network->port(), listener ? listener->port() : std::uint16_t{0},
                          offers ? addresses_to_offer() : std::vector<tcp::Address>()});
    client_.await_directory();
    ras_network->set_out(directory(), id_.name, id_.join_secret);
    watchdog.employ(std::move(ras_network));
    if (is_hub() && node() != 0) call_parent();
    if (listener) take_branches(*listener);
  }

  void call_parent() {
    const int parent = parent_of(node());
    const int peer = hub_of(parent);
    try {
      tree_.set_trunk(connect(
          call(with_port(directory().addresses_of(parent), directory().contact_of(peer).tree_port),
               service_id_of(parent), id_.join_secret, node(), abort_check_),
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
    const auto secret_of = [&](const tcp::ServiceId& callee) {
      return callee == service_id_of(node()) ? std::optional(id_.join_secret) : std::nullopt;
    };
    for (std::vector<int> missing = nodes_below(); !missing.empty();) {
      client_.check();
      std::vector<pollfd> watched;
      listener.watch(watched);
      poll(watched.data(), watched.size(), kPollMilliseconds);
      for (tcp::Listener::Call& call : listener.poll(secret_of)) {
        const auto branch = static_cast<int>(call.caller);
        if (std::erase(missing, branch) == 0) continue;
        std::vector<int> ranks;
        for (int rank = 0; rank < size_; ++rank) {
          if (is_below(directory().node_of(rank), branch)) ranks.push_back(rank);
        }
        tree_.add_branch(std::move(ranks), connect(std::move(call.socket), hub_of(branch)));
      }
    }
  }

  JobId id_;
  int rank_;
  int size_;
  BootstrapClient client_;
  AbortCheck abort_check_ = [this] { client_.check(); };
  std::optional<UnixListener> unix_listener_;
  PrivateDescriptor table_file_;
  std::map<int, Connection> spokes_;
  BootstrapTree tree_{rank_, size_};
};

}  // namespace

JoinedRank join_job(const JobId& id, const JoinRequest& join_request) {
  return Assembly(id, join_request).join();
}

}  // namespace riser
