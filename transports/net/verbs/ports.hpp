// What is known of RDMA ports, and which port and which addresses to use. It needs no device.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "transports/net/verbs/options.hpp"

namespace riser::verbs {

enum class GidKind : std::uint8_t { infiniband, roce_v1, roce_v2 };

std::string_view name_of(GidKind kind);

/// One of a port's addresses. A plain value without padding, which a peer can be sent.
struct Gid {
  std::array<std::uint8_t, 16> bytes;  ///< An IPv4 address is mapped, as in ::ffff:192.0.2.1.
  GidKind kind;
  std::uint8_t prefix_bits;  ///< Of the 128, those that name its subnet.
  std::uint8_t index;        ///< In its port's table.

  [[nodiscard]] bool is_ipv4() const;
  [[nodiscard]] bool is_link_local() const;
  /// As in "192.0.2.1 (RoCE v2)".
  [[nodiscard]] std::string text() const;

  friend auto operator<=>(const Gid&, const Gid&) = default;
};

struct Port {
  std::string device;
  int number = 1;
  bool active = true;
  std::string pci_address = {};  ///< Empty for a device in software.
  double gigabits = 0;
  std::uint32_t mtu_bytes = 1024;
  std::uint16_t lid = 0;
  bool needs_global_route = false;
  std::vector<Gid> gids = {};

  /// As in "mlx5_0 port 1".
  [[nodiscard]] std::string name() const;
};

/// Why a device or a port is not used.
struct Obstacle {
  std::string text;
  /// It is no choice of the user's, nor just a port without a cable.
  bool misconfigured = false;
};

/// The best of these ports, with the GIDs that it may use. Throws why none will do, after what
/// `obstacles` says of the devices that are not among them, with the codes of open_adapter().
Port choose_port(std::vector<Port> ports, const Options& options, std::string_view nearest_adapter,
                 std::vector<Obstacle> obstacles = {});

struct GidPair {
  Gid own;
  Gid peer;
};

/// The most promising pair of one kind and family. The peer, with the lists swapped, picks the
/// same. Throws if there is none.
GidPair pair_gids(std::span<const Gid> own, std::span<const Gid> peer);

}  // namespace riser::verbs
