#include "bootstrap/tree.hpp"

#include "socket/message.hpp"

namespace riser {

void BootstrapTree::set_abort_check(const AbortCheck& abort_check) {
  leader_.set_abort_check(abort_check);
  parent_.set_abort_check(abort_check);
  for (auto& entry : local_peers_) entry.second.set_abort_check(abort_check);
  for (Child& child : children_) child.connection.set_abort_check(abort_check);
}

std::vector<std::string> BootstrapTree::pass_messages(const std::string& message) {
  std::map<int, std::string> from_below{{rank_, message}};
  for (const auto& [rank, local_peer] : local_peers_) from_below[rank] = local_peer.receive().bytes;
  for (const Child& child : children_) {
    for (const int rank : child.ranks) from_below[rank] = child.connection.receive().bytes;
  }
  std::vector<std::string> messages;
  messages.reserve(size_);
  for (auto& entry : from_below) messages.push_back(std::move(entry.second));

  if (const BlockingConnection& above = leader_ ? leader_ : parent_) {
    above.send_all(messages);
    messages.resize(size_);
    for (std::string& gathered : messages) gathered = above.receive().bytes;
  }
  for (const Child& child : children_) child.connection.send_all(messages);
  for (const auto& entry : local_peers_) entry.second.send_all(messages);
  return messages;
}

std::map<int, Descriptor> BootstrapTree::pass_descriptors(const Descriptor& mine,
                                                          const std::set<int>& wanted) {
  std::map<int, Descriptor> descriptors;
  if (leader_) {
    leader_.send(encode(std::vector(wanted.begin(), wanted.end())), duplicate(mine));
    for (const int owner : wanted) descriptors[owner] = leader_.descriptor_of(leader_.receive());
    return descriptors;
  }
  descriptors[rank_] = duplicate(mine);
  std::map<int, std::string> requests;
  for (const auto& [rank, local_peer] : local_peers_) {
    Message request = local_peer.receive();
    requests[rank] = request.bytes;
    descriptors[rank] = local_peer.descriptor_of(std::move(request));
  }
  for (const auto& [rank, local_peer] : local_peers_) {
    for (const int owner : decode<std::vector<int>>(requests[rank]))
      local_peer.send("", duplicate(descriptors.at(owner)));
  }
  std::erase_if(descriptors, [&](const auto& entry) { return !wanted.contains(entry.first); });
  return descriptors;
}

}  // namespace riser
