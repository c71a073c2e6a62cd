#include "watch/roster.hpp"

#include "base/environment.hpp"

namespace riser {

void Contact::write(LetterWriter& letter) const {
  letter.put(envoy_port);
  letter.put(meeting_port);
  letter.put(static_cast<std::uint16_t>(addresses.size()));
  for (const tcp::Address& address : addresses) letter.put(address.ip);
}

Contact Contact::read(LetterReader& letter) {
  Contact contact{letter.take<std::uint16_t>(), letter.take<std::uint16_t>()};
  contact.addresses.resize(letter.take_below(kMaxAddresses + 1));
  for (tcp::Address& address : contact.addresses) address.ip = letter.take<decltype(address.ip)>();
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

void Roster::add(int node, std::uint32_t process) {
  if (node == node_count()) nodes_.emplace_back();
  nodes_.at(node).push_back(size());
  members_.push_back({node, process, {}});
}

void Roster::write(LetterWriter& letter) const {
  for (const Member& member : members_) {
    letter.put(static_cast<std::uint16_t>(member.node));
    letter.put(member.process);
    member.contact.write(letter);
  }
}

Roster Roster::read(LetterReader& letter, int size) {
  Roster roster;
  for (int rank = 0; rank < size; ++rank) {
    const int node = letter.take_below(roster.node_count() + 1);
    roster.add(node, letter.take<std::uint32_t>());
    roster.set_contact(rank, Contact::read(letter));
  }
  return roster;
}

}  // namespace riser
