#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "base/settings.hpp"

namespace riser {

inline constexpr int kUnknown = -1;

/// From the top of a machine downwards. `cpus` is any group of cores below a socket.
enum class PartKind : std::uint8_t {
  machine,
  socket,
  cpus,
  host_bridge,
  chipset,
  pcie_switch,
  gpu,
  nic
};

constexpr bool is_pcie(PartKind kind) { return kind >= PartKind::host_bridge; }
constexpr bool is_switch(PartKind kind) {
  return kind == PartKind::chipset || kind == PartKind::pcie_switch;
}

/// One part on the way down to a card or a core.
struct Level {
  /// The same in every process. Siblings sort in hardware order.
  std::string name;
  PartKind kind = PartKind::cpus;
  /// What the link above it carries each way at best, in GB/s, or 0 if that is unknown.
  double gbs = 0;

  static auto fields(auto& self) { return std::tie(self.name, self.kind, self.gbs); }

  bool operator==(const Level& other) const { return name == other.name; }
  auto operator<=>(const Level& other) const { return name <=> other.name; }
};

/// Where a rank's card, or its cores, hang in the machine.
struct Place {
  /// From below the machine down to the thing itself. Empty when unknown.
  std::vector<Level> path;
  int socket = kUnknown;
  /// The nearest NUMA node that has memory, as the kernel numbers them.
  int numa = kUnknown;
  /// The nearest network adapter's PCI address, or empty.
  std::string nic;

  static auto fields(auto& self) { return std::tie(self.path, self.socket, self.numa, self.nic); }
};

/// A plain value, from which every rank works out the same route.
struct Topology {
  /// By rank.
  std::vector<Place> places;
  /// By writer, then reader: why the one cannot write the other's VRAM, or empty if it can.
  std::vector<std::vector<std::string>> p2p_obstacles;
  /// Without one, p2p stays within a socket.
  std::optional<P2pLevel> p2p_level;
  /// The writers and readers that an Infinity Fabric bridge joins.
  std::set<std::pair<int, int>> bridges = {};
};

}  // namespace riser
