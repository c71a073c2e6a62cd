#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "bootstrap/blocking_connection.hpp"

namespace riser {

/// One rank's connections for barriers. A node's leader has one to each other rank of its node, and
/// up to three to other leaders. Every other rank has one, where a mesh would take one for each
/// rank.
class BootstrapTree {
 public:
  BootstrapTree(int rank, int size) : rank_(rank), size_(size) {}

  /// For a rank that is not a leader.
  void set_leader(BlockingConnection leader) { leader_ = std::move(leader); }
  void add_local_peer(int rank, BlockingConnection local_peer) {
    local_peers_[rank] = std::move(local_peer);
  }
  /// To the leader of the parent node.
  void set_parent(BlockingConnection parent) { parent_ = std::move(parent); }
  /// To the leader of a child node, which relays for these ranks, in rising order.
  void add_child(std::vector<int> ranks, BlockingConnection child) {
    children_.push_back({std::move(ranks), std::move(child)});
  }
  void set_abort_check(const AbortCheck& abort_check);

  std::vector<std::string> pass_messages(const std::string& message);
  /// Among the ranks of this node.
  std::map<int, Descriptor> pass_descriptors(const Descriptor& mine, const std::set<int>& wanted);

 private:
  struct Child {
    std::vector<int> ranks;
    BlockingConnection connection;
  };

  int rank_;
  int size_;
  BlockingConnection leader_;
  BlockingConnection parent_;
  std::map<int, BlockingConnection> local_peers_;
  std::vector<Child> children_;
};

}  // namespace riser
