// This node's IP addresses, and the order in which to try a peer's.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace riser::tcp {

/// A plain value without padding, which a peer can be sent.
struct Address {
  std::array<std::uint8_t, 16> ip;  ///< An IPv4 address is mapped, as in ::ffff:192.0.2.1.
  std::uint16_t port;

  [[nodiscard]] bool is_ipv4() const;
  [[nodiscard]] bool is_loopback() const;
  /// 0.0.0.0 or ::, which stands for all of a node's addresses.
  [[nodiscard]] bool is_unspecified() const;
  /// Such an address means nothing without an interface, and so is never used.
  [[nodiscard]] bool is_link_local_ipv6() const;
  /// As in "192.0.2.1" and "2001:db8::1".
  [[nodiscard]] std::string host() const;
  /// As in "192.0.2.1:5000" and "[2001:db8::1]:5000".
  [[nodiscard]] std::string text() const;

  friend bool operator==(const Address&, const Address&) = default;
};

/// The addresses, without ports, of the interfaces that are up and that NCCL_SOCKET_IFNAME allows.
/// The most promising come first: those of the adapter with this PCI address, then fast and
/// physical ones. Loopback comes last. Fails, naming the variable, if that allows none. IPv6
/// addresses that are link-local or still tentative are left out.
std::vector<Address> local_addresses(std::string_view nearest_adapter = {});

struct RatedAddress {
  /// An adapter that tells no speed, where the node has another to choose.
  static constexpr std::int64_t kUnknown = -1;

  Address address;
  std::int64_t megabits;  ///< 0 for all but an adapter's first address of each family.

  static auto fields(auto& self) { return std::tie(self.address, self.megabits); }
};

/// The local_addresses(), with the speeds that their drivers report.
std::vector<RatedAddress> rated_addresses(std::string_view nearest_adapter);

/// This node's address on the subnet of another's, if it has one.
std::optional<Address> neighbour_of(const Address& other);

/// Whether NCCL_SOCKET_IFNAME or NCCL_SOCKET_FAMILY is set.
bool interfaces_are_limited();

/// A peer's addresses in the order to try them: those on one of this node's subnets first, and
/// those that this node has too, last.
std::vector<Address> connect_order(std::span<const Address> offered);

/// Reads "host:port", "192.0.2.1:port" or "[2001:db8::1]:port". Errors name `variable`.
std::vector<Address> resolve(std::string_view text, std::string_view variable);

/// Whether the host in "host:port" is this node's own name, with or without a domain.
bool names_this_node(std::string_view text);

}  // namespace riser::tcp
