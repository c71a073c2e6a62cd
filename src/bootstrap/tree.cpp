#include "bootstrap/tree.hpp"

#include <sstream>

#include "base/format.hpp"

namespace riser {

void BootstrapTree::set_abort_check(const AbortCheck& abort_check) {
  leader_.set_abort_check(abort_check);
  parent_.set_abort_check(abort_check);
  for (auto& entry : local_peers_) entry.second.set_abort_check(abort_check);
  for (Child& child : children_) child.connection.set_abort_check(abort_check);
}

std::vector<std::string> BootstrapTree::pass_messages(const std::string& message) {
  std::map<int, std::string> from_below{{rank_, message}};
  for (const auto& [rank, local_peer] : local_peers_) from_below[rank] = local_peer.receive();
  for (const Child& child : children_) {
    for (const int rank : child.ranks) from_below[rank] = child.connection.receive();
  }
  std::vector<std::string> messages;
  messages.reserve(size_);
  for (auto& entry : from_below) messages.push_back(std::move(entry.second));

  if (const Connection& above = leader_ ? leader_ : parent_) {
    above.send_all(messages);
    messages.resize(size_);
    for (std::string& gathered : messages) gathered = above.receive();
  }
  for (const Child& child : children_) child.connection.send_all(messages);
  for (const auto& entry : local_peers_) entry.second.send_all(messages);
  return messages;
}

std::map<int, Descriptor> BootstrapTree::pass_descriptors(const Descriptor& mine,
                                                          const std::set<int>& wanted) {
  std::map<int, Descriptor> descriptors;
  if (leader_) {
    std::string request;
    for (const int owner : wanted) request += formatted("{} ", owner);
    leader_.send(request);
    static_cast<void>(leader_.receive());
    leader_.send_descriptor(mine);
    for (const int owner : wanted) descriptors[owner] = leader_.receive_descriptor();
    return descriptors;
  }
  descriptors[rank_] = duplicate(mine);
  // Only so many descriptors may be on their way. So a rank sends its own when it is asked, and
  // none waits in a socket that the leader is not reading.
  std::map<int, std::string> requests;
  for (const auto& [rank, local_peer] : local_peers_) requests[rank] = local_peer.receive();
  for (const auto& [rank, local_peer] : local_peers_) {
    local_peer.send("");
    descriptors[rank] = local_peer.receive_descriptor();
  }
  for (const auto& [rank, local_peer] : local_peers_) {
    std::istringstream request(requests[rank]);
    for (int owner = 0; request >> owner;) local_peer.send_descriptor(descriptors.at(owner));
  }
  std::erase_if(descriptors, [&](const auto& entry) { return !wanted.contains(entry.first); });
  return descriptors;
}

}  // namespace riser
