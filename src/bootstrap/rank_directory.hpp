// Where the ranks of a job are.
#pragma once

#include <cstdint>
#include <vector>

#include "socket/message.hpp"
#include "socket/multiplexer.hpp"

namespace riser {

/// Where a rank's own node finds it.
struct RankAddress {
  std::uint32_t process = 0;
  std::uint64_t listener = 0;      ///< Its control plane's Unix name.
  std::uint64_t tree_service = 0;  ///< Random, since two callers may claim one rank.

  static auto fields(auto& self) {
    return std::tie(self.process, self.listener, self.tree_service);
  }
};

/// Where other nodes find it. Only a node's leader gives its addresses, and any rank that listens
/// on only some interfaces.
struct Contact {
  static constexpr std::size_t kMaxAddresses = 12;

  std::uint16_t port = 0;
  std::vector<tcp::Address> addresses = {};

  void write(MessageWriter& message) const;
  static Contact read(MessageReader& message);
};

/// This node's addresses that another could use. Fails, with the cause, if there is none.
std::vector<tcp::Address> addresses_to_offer();

std::vector<tcp::Address> with_port(std::vector<tcp::Address> addresses, std::uint16_t port);

class RankDirectory {
 public:
  /// Adds the next rank. Nodes are numbered 0, 1, ... in order of their lowest ranks.
  void add(int node, const RankAddress& address);
  void set_contact(int rank, Contact contact) { members_.at(rank).contact = std::move(contact); }

  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int node_count() const { return static_cast<int>(nodes_.size()); }
  [[nodiscard]] int node_of(int rank) const { return members_.at(rank).node; }
  [[nodiscard]] const std::vector<int>& ranks_on(int node) const { return nodes_.at(node); }
  [[nodiscard]] const RankAddress& address_of(int rank) const { return members_.at(rank).address; }
  [[nodiscard]] const Contact& contact_of(int rank) const { return members_.at(rank).contact; }
  [[nodiscard]] const std::vector<tcp::Address>& addresses_of(int node) const {
    return contact_of(ranks_on(node).front()).addresses;
  }
  [[nodiscard]] const std::vector<tcp::Address>& addresses_of_rank(int rank) const {
    const auto& own = contact_of(rank).addresses;
    return own.empty() ? addresses_of(node_of(rank)) : own;
  }

  /// How one rank connects to a service of another.
  [[nodiscard]] Target target(int from, int to, const tcp::ServiceId& service,
                              const tcp::Secret& secret) const;

  void write(MessageWriter& message) const;
  static RankDirectory read(MessageReader& message, int size);

 private:
  struct Member {
    int node;
    RankAddress address;
    Contact contact;
  };

  std::vector<Member> members_;
  std::vector<std::vector<int>> nodes_;
};

}  // namespace riser
