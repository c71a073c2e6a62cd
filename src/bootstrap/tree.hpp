#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "bootstrap/connection.hpp"

namespace riser {

/// One rank's connections for barriers. A node's leader has one to each other rank of its node, and
/// up to three to other leaders. Every other rank has one, where a mesh would take one for each
/// rank.
class BootstrapTree {
 public:
  BootstrapTree(int rank, int size) : rank_(rank), size_(size) {}

  /// For a rank that is not a leader.
  void set_leader(Connection leader) { leader_ = std::move(leader); }
  void add_local_peer(int rank, Connection local_peer) {
    local_peers_[rank] = std::move(local_peer);
  }
  /// To the leader of the parent node.
  void set_parent(Connection parent) { parent_ = std::move(parent); }
  /// To the leader of a child node, which relays for these ranks, in rising order.
  void add_child(std::vector<int> ranks, Connection child) {
    children_.push_back({std::move(ranks), std::move(child)});
  }
  void set_abort_check(const AbortCheck& abort_check);

  std::vector<std::string> pass_messages(const std::string& message);
  /// Among the ranks of this node.
  std::map<int, Descriptor> pass_descriptors(const Descriptor& mine, const std::set<int>& wanted);

 private:
  struct Child {
    std::vector<int> ranks;
    Connection connection;
  };

  int rank_;
  int size_;
  Connection leader_;
  Connection parent_;
  std::map<int, Connection> local_peers_;
  std::vector<Child> children_;
};

}  // namespace riser
