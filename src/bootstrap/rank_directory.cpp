#include "bootstrap/rank_directory.hpp"

#include "base/environment.hpp"

namespace riser {

void Contact::write(MessageWriter& message) const {
  message.put(port);
  message.put(static_cast<std::uint16_t>(addresses.size()));
  for (const tcp::Address& address : addresses) message.put(address.ip);
}

Contact Contact::read(MessageReader& message) {
  Contact contact{message.take<std::uint16_t>()};
  contact.addresses.resize(message.take_below(kMaxAddresses + 1));
  for (tcp::Address& address : contact.addresses) address.ip = message.take<decltype(address.ip)>();
  return contact;
}

std::vector<tcp::Address> addresses_to_offer() {
  std::vector<tcp::Address> addresses = tcp::local_addresses();
  std::erase_if(addresses, [](const tcp::Address& address) { return address.is_loopback(); });
  if (addresses.empty()) {
    const auto filter = read_variable("NCCL_SOCKET_IFNAME");
    fail(ErrorCode::invalid_usage, "this node has no address but loopback{}",
         filter ? formatted(" on the interfaces that NCCL_SOCKET_IFNAME={} allows", *filter) : "");
  }
  addresses.resize(std::min(addresses.size(), Contact::kMaxAddresses));
  return addresses;
}

std::vector<tcp::Address> with_port(std::vector<tcp::Address> addresses, std::uint16_t port) {
  for (tcp::Address& address : addresses) address.port = port;
  return addresses;
}

void RankDirectory::add(int node, const RankAddress& address) {
  if (node == node_count()) nodes_.emplace_back();
  nodes_.at(node).push_back(size());
  members_.push_back({node, address, {}});
}

Target RankDirectory::target(int from, int to, const tcp::ServiceId& service,
                             const tcp::Secret& secret) const {
  return {address_of(to).listener,
          node_of(from) == node_of(to) ? std::vector<tcp::Address>()
                                       : with_port(addresses_of_rank(to), contact_of(to).port),
          service, secret, static_cast<std::uint64_t>(from)};
}

void RankDirectory::write(MessageWriter& message) const {
  for (const Member& member : members_) {
    message.put(static_cast<std::uint16_t>(member.node));
    message.put(member.address);
    member.contact.write(message);
  }
}

RankDirectory RankDirectory::read(MessageReader& message, int size) {
  RankDirectory directory;
  for (int rank = 0; rank < size; ++rank) {
    const int node = message.take_below(directory.node_count() + 1);
    directory.add(node, message.take<RankAddress>());
    directory.set_contact(rank, Contact::read(message));
  }
  return directory;
}

}  // namespace riser
