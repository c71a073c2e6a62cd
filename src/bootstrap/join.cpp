// From a rank's admission to its first barrier. The ranks of a node form a star around its first
// rank, the leader, and the leaders form a binary tree.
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

class Joiner {
 public:
  Joiner(const JobId& id, const JoinRequest& join_request)
      : id_(id), rank_(join_request.rank), size_(join_request.size), client_(id, join_request) {}

  JoinedRank join() try {
    await_directory();
    JobId salted = id_.child(std::to_string(client_.salt()));
    if (client_.involves_network()) {
      id_ = salted;
      unix_listener_.reset();
    }
    if (is_leader()) {
      accept_local_peers();
    } else {
      connect_to_leader();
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
  [[nodiscard]] int leader_of(int node) const { return directory().ranks_on(node).front(); }
  [[nodiscard]] bool is_leader() const { return leader_of(node()) == rank_; }

  Connection make_connection(PrivateDescriptor socket, int peer) {
    return {std::move(socket), formatted("rank {}", peer), abort_check_};
  }

  /// Rank 0 is always a leader, and on one node its local peers may have the rank directory first.
  void await_directory() {
    if (rank_ != 0) return client_.await_directory();
    unix_listener_.emplace(leader_socket(id_));
    for (client_.check(); !client_.has_directory(); client_.check()) accept_connections();
  }

  /// The bootstrap root has checked every real rank, so anything else is dropped.
  void accept_connections() {
    const pollfd root = client_.watched();
    for (UnixListener::Accepted& accepted : unix_listener_->await(false, {&root, 1})) {
      const int peer = accepted.hello.rank;
      if (!accepted.hello.matches(id_) || peer <= rank_ || peer >= size_ ||
          local_peers_.contains(peer))
        continue;
      const Connection& local_peer = local_peers_[peer] =
          make_connection(std::move(accepted.socket), peer);
      if (table_file_) local_peer.send_descriptor(*table_file_);
    }
  }

  /// On a node without the bootstrap root, it also makes the status table and hands that out.
  void accept_local_peers() {
    if (!client_.is_on_root_node()) {
      SharedStatusTable table = SharedStatusTable::create(size_);
      table_file_ = PrivateDescriptor(duplicate(table.file()));
      client_.attach(std::move(table));
    }
    const std::size_t expected = directory().ranks_on(node()).size() - 1;
    if (!unix_listener_ && expected > 0) unix_listener_.emplace(leader_socket(id_));
    while (local_peers_.size() < expected) {
      client_.check();
      accept_connections();
    }
    unix_listener_.reset();
    table_file_ = {};
    // A peer that gets its status table here has attached it before its next message.
    for (auto& [peer, local_peer] : local_peers_) {
      if (!client_.is_on_root_node()) static_cast<void>(local_peer.receive());
    }
    for (auto& [peer, local_peer] : local_peers_) {
      send_answer(local_peer, id_, std::nullopt);
      tree_.add_local_peer(peer, std::move(local_peer));
    }
  }

  void connect_to_leader() {
    Connection leader = make_connection(
        PrivateDescriptor(connect_unix_with_retry(leader_socket(id_), abort_check_)),
        leader_of(node()));
    Hello::to(id_, rank_, size_, 0).send(leader);
    if (!client_.is_on_root_node()) {
      client_.attach(SharedStatusTable(leader.receive_descriptor()));
      leader.send("");
    }
    receive_answer(leader, id_);
    tree_.set_leader(std::move(leader));
  }

  [[nodiscard]] std::vector<int> nodes_below() const {
    std::vector<int> nodes;
    for (int other = 1; is_leader() && other < directory().node_count(); ++other) {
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
    const bool offers = is_leader() || tcp::interfaces_are_limited();
    client_.send_contact({ras_network->port(), listener ? listener->port() : std::uint16_t{0},
                          offers ? addresses_to_offer() : std::vector<tcp::Address>()});
    client_.await_directory();
    ras_network->start(directory(), id_.name, id_.join_secret);
    watchdog.attach_ras_network(std::move(ras_network));
    if (is_leader() && node() != 0) connect_to_parent();
    if (listener) accept_children(*listener);
  }

  void connect_to_parent() {
    const int parent = parent_of(node());
    const int peer = leader_of(parent);
    try {
      tree_.set_parent(make_connection(
          connect_tcp(
              with_port(directory().addresses_of(parent), directory().contact_of(peer).tree_port),
              service_id_of(parent), id_.join_secret, node(), abort_check_),
          peer));
    } catch (const tcp::ConnectError& outcome) {
      const std::string text =
          formatted("rank {} cannot reach rank {}: {}. Check the firewall and NCCL_SOCKET_IFNAME",
                    rank_, peer, outcome.what());
      if (outcome.refused) throw HungUp(ErrorCode::remote, text);
      throw Error(ErrorCode::remote, text);
    }
  }

  void accept_children(tcp::Listener& listener) {
    const auto secret_of = [&](const tcp::ServiceId& service) {
      return service == service_id_of(node()) ? std::optional(id_.join_secret) : std::nullopt;
    };
    for (std::vector<int> missing = nodes_below(); !missing.empty();) {
      client_.check();
      std::vector<pollfd> watched;
      listener.watch(watched);
      poll(watched.data(), watched.size(), kPollMilliseconds);
      for (tcp::Listener::Accepted& accepted : listener.poll(secret_of)) {
        const auto child = static_cast<int>(accepted.client);
        if (std::erase(missing, child) == 0) continue;
        std::vector<int> ranks;
        for (int rank = 0; rank < size_; ++rank) {
          if (is_below(directory().node_of(rank), child)) ranks.push_back(rank);
        }
        tree_.add_child(std::move(ranks),
                        make_connection(std::move(accepted.socket), leader_of(child)));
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
  std::map<int, Connection> local_peers_;
  BootstrapTree tree_{rank_, size_};
};

}  // namespace

JoinedRank join_job(const JobId& id, const JoinRequest& join_request) {
  return Joiner(id, join_request).join();
}

}  // namespace riser
