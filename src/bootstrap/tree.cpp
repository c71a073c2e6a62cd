#include "bootstrap/tree.hpp"

#include <sstream>

#include "base/format.hpp"

namespace riser {

void BootstrapTree::set_abort_check(const AbortCheck& abort_check) {
  hub_.set_abort_check(abort_check);
  trunk_.set_abort_check(abort_check);
  for (auto& entry : spokes_) entry.second.set_abort_check(abort_check);
  for (Branch& branch : branches_) branch.connection.set_abort_check(abort_check);
}

std::vector<std::string> BootstrapTree::pass_messages(const std::string& message) {
  std::map<int, std::string> from_below{{rank_, message}};
  for (const auto& [rank, spoke] : spokes_) from_below[rank] = spoke.receive();
  for (const Branch& branch : branches_) {
    for (const int rank : branch.ranks) from_below[rank] = branch.connection.receive();
  }
  std::vector<std::string> messages;
  messages.reserve(size_);
  for (auto& entry : from_below) messages.push_back(std::move(entry.second));

  if (const Connection& above = hub_ ? hub_ : trunk_) {
    above.send_all(messages);
    messages.resize(size_);
    for (std::string& gathered : messages) gathered = above.receive();
  }
  for (const Branch& branch : branches_) branch.connection.send_all(messages);
  for (const auto& entry : spokes_) entry.second.send_all(messages);
  return messages;
}

std::map<int, Descriptor> BootstrapTree::pass_descriptors(const Descriptor& mine,
                                                          const std::set<int>& wanted) {
  std::map<int, Descriptor> descriptors;
  if (hub_) {
    std::string request;
    for (const int owner : wanted) request += formatted("{} ", owner);
    hub_.send(request);
    static_cast<void>(hub_.receive());
    hub_.send_descriptor(mine);
    for (const int owner : wanted) descriptors[owner] = hub_.receive_descriptor();
    return descriptors;
  }
  descriptors[rank_] = duplicate(mine);
  // Only so many descriptors may be on their way. So a spoke sends its own when it is asked, and
  // none waits in a socket that the hub is not reading.
  std::map<int, std::string> requests;
  for (const auto& [rank, spoke] : spokes_) requests[rank] = spoke.receive();
  for (const auto& [rank, spoke] : spokes_) {
    spoke.send("");
    descriptors[rank] = spoke.receive_descriptor();
  }
  for (const auto& [rank, spoke] : spokes_) {
    std::istringstream request(requests[rank]);
    for (int owner = 0; request >> owner;) spoke.send_descriptor(descriptors.at(owner));
  }
  std::erase_if(descriptors, [&](const auto& entry) { return !wanted.contains(entry.first); });
  return descriptors;
}

}  // namespace riser
