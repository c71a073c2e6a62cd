#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "bootstrap/connection.hpp"

namespace riser {

/// One rank's connections for barriers. A hub has one to each other rank of its node, and up to
/// three to other hubs. Every other rank has one, where a mesh would take one for each rank.
class BootstrapTree {
 public:
  BootstrapTree(int rank, int size) : rank_(rank), size_(size) {}

  /// For a rank that is no hub.
  void set_hub(Connection hub) { hub_ = std::move(hub); }
  void add_spoke(int rank, Connection spoke) { spokes_[rank] = std::move(spoke); }
  /// To the hub of the node above.
  void set_trunk(Connection trunk) { trunk_ = std::move(trunk); }
  /// To the hub of a node below, which speaks for these ranks, in rising order.
  void add_branch(std::vector<int> ranks, Connection branch) {
    branches_.push_back({std::move(ranks), std::move(branch)});
  }
  void set_abort_check(const AbortCheck& abort_check);

  std::vector<std::string> pass_messages(const std::string& message);
  /// Among the ranks of this node.
  std::map<int, Descriptor> pass_descriptors(const Descriptor& mine, const std::set<int>& wanted);

 private:
  struct Branch {
    std::vector<int> ranks;
    Connection connection;
  };

  int rank_;
  int size_;
  Connection hub_;
  Connection trunk_;
  std::map<int, Connection> spokes_;
  std::vector<Branch> branches_;
};

}  // namespace riser
