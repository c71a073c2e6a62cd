#include "bootstrap/joiner.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace riser {
namespace {

int parent_of(int node) { return (node - 1) / 2; }

bool is_below(int node, int top) {
  while (node > top) node = parent_of(node);
  return node == top;
}

}  // namespace

Joiner::Joiner(const JobId& id, const JoinRequest& join_request, Attach attach)
    : id_(id),
      rank_(join_request.rank),
      size_(join_request.size),
      service_(service_of(id, ServiceKind::tree, tree_service_), id.secret),
      client_(id, join_request,
              {static_cast<std::uint32_t>(getpid()), service_.listener(), tree_service_},
              std::move(attach)) {}

BlockingConnection Joiner::connect_to(int peer) try {
  const tcp::ServiceId service =
      service_of(id_, ServiceKind::tree, directory().address_of(peer).tree_service);
  BlockingConnection connection(Connection(directory().target(rank_, peer, service, id_.secret)),
                                formatted("rank {}", peer), abort_check_);
  connection.await_opening();
  connection.connection().outlast_silence();
  return connection;
} catch (const tcp::ConnectError& outcome) {
  const std::string text = formatted(
      "rank {} cannot reach rank {}: {}{}", rank_, peer, outcome.what(),
      directory().node_of(peer) != node() ? ". Check the firewall and NCCL_SOCKET_IFNAME" : "");
  if (outcome.refused) throw HungUp(outcome.code(), text);
  throw Error(outcome.code(), text);
}

std::map<int, BlockingConnection> Joiner::accept(const std::vector<int>& peers) {
  std::map<int, BlockingConnection> accepted;
  while (accepted.size() < peers.size()) {
    if (Connection connection = service_.accept()) {
      const auto peer = static_cast<int>(connection.client());
      if (std::ranges::count(peers, peer) == 0) continue;
      connection.outlast_silence();
      accepted.try_emplace(peer, std::move(connection), formatted("rank {}", peer), abort_check_);
    } else if (const std::optional<Shortage> shortage = service_.take_shortage()) {
      throw Error(shortage->cause);
    } else {
      client_.check();
      service_.wait();
    }
  }
  return accepted;
}

void Joiner::join_node() {
  client_.await_directory();
  is_leader() ? accept_local_peers() : connect_to_leader();
}

/// On a node without the bootstrap root, it also makes the status table and hands that out.
void Joiner::accept_local_peers() {
  Descriptor table_file;
  if (!client_.is_on_root_node()) {
    SharedStatusTable table = SharedStatusTable::create(size_);
    table_file = duplicate(table.file());
    client_.attach(std::move(table));
  }
  const std::vector<int>& ranks = directory().ranks_on(node());
  std::map<int, BlockingConnection> peers = accept({ranks.begin() + 1, ranks.end()});
  if (table_file) {
    for (const auto& [rank, peer] : peers) peer.send("", duplicate(table_file));
    // Each answers once it has attached.
    for (const auto& [rank, peer] : peers) static_cast<void>(peer.receive());
  }
  for (auto& [rank, peer] : peers) {
    peer.send("");
    tree_.add_local_peer(rank, std::move(peer));
  }
}

void Joiner::connect_to_leader() {
  BlockingConnection leader = connect_to(leader_of(node()));
  if (!client_.is_on_root_node()) {
    client_.attach(SharedStatusTable(leader.descriptor_of(leader.receive())));
    leader.send("");
  }
  static_cast<void>(leader.receive());
  tree_.set_leader(std::move(leader));
}

void Joiner::exchange_contacts() {
  if (!client_.involves_network()) return;
  Contact contact;
  if (spans_nodes()) {
    service_.open_at(Listening::at_own_port());
    contact.port = service_.port();
    if (is_leader() || tcp::interfaces_are_limited()) contact.addresses = addresses_to_offer();
  }
  client_.send_contact(contact);
  client_.await_directory();
}

std::unique_ptr<Bootstrap> Joiner::join_nodes() {
  if (is_leader() && node() != 0) tree_.set_parent(connect_to(leader_of(parent_of(node()))));
  std::vector<int> children;
  for (int other = 1; is_leader() && other < directory().node_count(); ++other) {
    if (parent_of(other) == node()) children.push_back(leader_of(other));
  }
  for (auto& [child, connection] : accept(children)) {
    std::vector<int> ranks;
    for (int rank = 0; rank < size_; ++rank) {
      if (is_below(directory().node_of(rank), directory().node_of(child))) ranks.push_back(rank);
    }
    tree_.add_child(std::move(ranks), std::move(connection));
  }
  RankStatus& status = client_.status();
  auto bootstrap = std::make_unique<Bootstrap>(rank_, status, client_.hooks(), communicator_id(),
                                               directory(), std::move(tree_));
  if (spans_nodes()) bootstrap->all_gather("");
  status.barriers_finished = status.barriers_started.load();
  return bootstrap;
}

}  // namespace riser
