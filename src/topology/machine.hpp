#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "topology/kfd.hpp"
#include "topology/pcie_link.hpp"
#include "topology/topology.hpp"

namespace riser {

inline constexpr int kAmdGpuVendor = 0x1002;
inline constexpr int kAmdCpuVendor = 0x1022;
inline constexpr int kIntelVendor = 0x8086;

/// A node of the machine's tree. Ports, and a card's own bridges, are folded into the links.
struct Part {
  PartKind kind = PartKind::machine;
  int parent = kUnknown;  ///< Always an earlier part.
  std::string name;       ///< As in Level. A PCI function's is its address.
  int socket = kUnknown;
  int numa = kUnknown;    ///< As in Place.
  std::vector<int> cpus;  ///< Of a socket or a group of cores. Reports leave them out.

  int vendor = 0;
  int device = 0;
  int pci_class = 0;
  std::string model;
  PcieLink link;
  /// The system's names for a GPU or an RDMA adapter, as in card0 or mlx5_0.
  std::vector<std::string> devices;

  std::string architecture;  ///< As in gfx1100, where known.
  int hive = 0;              ///< As in KfdNode.
  /// Why a GPU takes no part in routes. Empty for a card that does.
  std::string ignored;

  [[nodiscard]] bool is_card() const { return kind == PartKind::gpu && ignored.empty(); }
  [[nodiscard]] bool is_bridged_to(const Part& other) const {
    return hive != 0 && hive == other.hive;
  }
};

struct NumaNode {
  int index = 0;
  int socket = kUnknown;
  bool has_memory = true;
};

/// A machine as a plain value. It holds no host name, network address or serial number.
struct Machine {
  /// The first is the machine itself.
  std::vector<Part> parts{Part{}};
  std::vector<NumaNode> numa_nodes;

  std::string cpu_vendor;  ///< As in AuthenticAMD.
  int cpu_family = 0;
  std::string cpu_model;
  /// The PCI device id of the first host bridge, or 0.
  int host_bridge_device = 0;

  std::vector<KfdNode> kfd;
  /// By writer, then reader, as in Topology: what the runtime or a path test said.
  std::map<std::string, std::map<std::string, std::string>> seen_obstacles;

  [[nodiscard]] int sockets() const;
  /// The GPUs that routes are made for, in the order of their addresses.
  [[nodiscard]] std::vector<const Part*> cards() const;
  [[nodiscard]] const Part* find_gpu(std::string_view address) const;
  [[nodiscard]] const KfdNode* find_kfd_node(std::string_view address) const;
  /// From below the machine down to `part`.
  [[nodiscard]] std::vector<const Part*> path_to(const Part& part) const;

  /// Without the cores and bridges that lead to no GPU or adapter.
  [[nodiscard]] Machine outline() const;

  [[nodiscard]] Place place_of_card(std::string_view address) const;
  /// The smallest part of the machine that holds all of these logical processors.
  [[nodiscard]] Place place_of_cpus(const std::vector<int>& cpus) const;

  /// The reference holds until the next call.
  Part& add(PartKind kind, int parent, std::string name);
  /// Makes these the cards, adding any that the tree lacks. The others are ignored for `reason`.
  void use_only(const std::vector<std::string>& addresses, const std::string& reason);
  /// Takes what the driver knows of each GPU, adding any that the tree lacks.
  void learn_from(std::vector<KfdNode> nodes);
};

/// udev can name an RDMA adapter after its GUID, which is a serial number.
std::string without_guid(std::string name);

/// Whether this is the GPU inside a processor, and too small to work beside cards.
bool is_integrated(std::string_view architecture);
inline constexpr const char* kIntegrated = "it is an integrated GPU";

}  // namespace riser
