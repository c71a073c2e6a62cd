#pragma once

#include <memory>

#include "bootstrap/client.hpp"

namespace riser {

/// Takes a rank from its admission through its first barrier, in three steps. The ranks of a node
/// form a star around its first rank, the leader, and the leaders form a binary tree.
class Joiner {
 public:
  Joiner(const JobId& id, const JoinRequest& join_request, Attach attach);

  /// Returns once all ranks have come, and those of this node are attached.
  void join_node();
  /// Returns once the rank directory says where other nodes find each rank.
  void exchange_contacts();
  /// Returns once all ranks have joined.
  std::unique_ptr<Bootstrap> join_nodes();
  /// For an exception from any of those. Lets the other ranks know, and returns its root cause.
  [[nodiscard]] Error give_up() { return client_.give_up(); }
  /// After that, whether the rank directory with every contact has gone out all the same.
  [[nodiscard]] bool others_go_on() { return client_.others_go_on(); }

  // After the first step.

  [[nodiscard]] JobId communicator_id() const { return id_.child(std::to_string(client_.salt())); }
  [[nodiscard]] const RankDirectory& directory() const { return client_.directory(); }
  [[nodiscard]] bool spans_nodes() const { return directory().node_count() > 1; }

 private:
  [[nodiscard]] int node() const { return directory().node_of(rank_); }
  [[nodiscard]] int leader_of(int node) const { return directory().ranks_on(node).front(); }
  [[nodiscard]] bool is_leader() const { return leader_of(node()) == rank_; }

  [[nodiscard]] BlockingConnection connect_to(int peer);
  /// By rank. The bootstrap root has checked every real rank, so any other is dropped.
  [[nodiscard]] std::map<int, BlockingConnection> accept(const std::vector<int>& peers);
  void accept_local_peers();
  void connect_to_leader();

  JobId id_;
  int rank_;
  int size_;
  std::uint64_t tree_service_ = random_number();
  Service service_;
  BootstrapClient client_;
  AbortCheck abort_check_ = [this] { client_.check(); };
  BootstrapTree tree_{rank_, size_};
};

}  // namespace riser
