#include "topology/hwloc_machine.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <span>

#include "base/format.hpp"
#include "topology/hwloc_binding.hpp"
#include "topology/system_files.hpp"

namespace riser {
namespace {

using Pci = hwloc_obj_attr_u::hwloc_pcidev_attr_s;

std::vector<const hwloc_obj*> siblings(const hwloc_obj* first) {
  std::vector<const hwloc_obj*> objects;
  for (; first != nullptr; first = first->next_sibling) objects.push_back(first);
  return objects;
}

std::string info(const hwloc_obj& object, std::string_view name) {
  for (const hwloc_info_s& entry : std::span(object.infos, object.infos_count)) {
    if (entry.name == name) return trimmed(entry.value);
  }
  return {};
}

bool is_pci_bridge(const hwloc_obj& object) {
  return object.type == HWLOC_OBJ_BRIDGE &&
         object.attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

const Pci& pci_of(const hwloc_obj& object) {
  return object.type == HWLOC_OBJ_BRIDGE ? object.attr->bridge.upstream.pci : object.attr->pcidev;
}

std::string address_of(const Pci& pci) {
  return formatted("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func);
}

double speed_of(const Pci& pci) {
  return pci.linkspeed > 0 && pci.linkspeed < 1e4 ? pci.linkspeed : 0;
}

bool is_gpu(const Pci& pci) {
  constexpr int kDisplay = 0x03;
  constexpr int kAccelerator = 0x1200;
  return pci.class_id >> 8 == kDisplay ||
         (pci.class_id == kAccelerator && pci.vendor_id == kAmdGpuVendor);
}

bool is_nic(const Pci& pci) {
  constexpr int kNetwork = 0x02;
  constexpr int kInfiniBand = 0x0c06;
  return pci.class_id >> 8 == kNetwork || pci.class_id == kInfiniBand;
}

std::string why_not_compute(const Pci& pci, const hwloc_obj* port) {
  constexpr int k3dController = 0x0302;
  constexpr int kStrixHalo = 0x1586;
  // AMD, NVIDIA, Intel, Hygon and Moore Threads.
  constexpr std::array kGpuVendors{kAmdGpuVendor, 0x10de, kIntelVendor, 0x1d94, 0x1ed5};
  const bool amd = pci.vendor_id == kAmdGpuVendor;
  // Server boards use ATI's chips from before shaders, whose ids lie in this range.
  const bool old_ati = amd && pci.device_id >= 0x3000 && pci.device_id < 0x6000;
  if (old_ati ||
      (pci.class_id != k3dController && std::ranges::count(kGpuVendors, pci.vendor_id) == 0))
    return "it is a management or virtual display";
  if (pci.vendor_id == kIntelVendor && pci.bus == 0 && pci.dev == 2) return kIntegrated;
  // A Ryzen's GPU hangs from the processor's internal port, 00:08.1.
  const bool internal = port != nullptr && pci_of(*port).vendor_id == kAmdCpuVendor &&
                        pci_of(*port).bus == 0 && pci_of(*port).dev == 8;
  return amd && internal && pci.device_id != kStrixHalo ? kIntegrated : "";
}

/// Intel's chipsets show their slots as root ports, although all share one link to the processor.
bool is_chipset_port(const Pci& port) {
  constexpr int kArrowLakeBus = 0x80;
  return port.vendor_id == kIntelVendor && (port.bus == 0 || port.bus == kArrowLakeBus) &&
         port.dev >= 0x1a && port.dev <= 0x1d;
}

/// The one GPU under this bridge, if the bridge is built into that GPU's card.
const hwloc_obj* gpu_of_card(const hwloc_obj& upstream) {
  const Pci& bridge = pci_of(upstream);
  constexpr int kVega10Bridge = 0x1470;
  const int vendor = bridge.vendor_id == kAmdCpuVendor && bridge.device_id == kVega10Bridge
                         ? kAmdGpuVendor
                         : bridge.vendor_id;
  std::vector<const hwloc_obj*> gpus;
  for (const hwloc_obj* downstream : siblings(upstream.io_first_child)) {
    for (const hwloc_obj* device : siblings(downstream->io_first_child)) {
      if (device->type == HWLOC_OBJ_BRIDGE) return nullptr;
      if (device->type == HWLOC_OBJ_PCI_DEVICE && is_gpu(pci_of(*device))) gpus.push_back(device);
    }
  }
  return gpus.size() == 1 && pci_of(*gpus[0]).vendor_id == vendor ? gpus[0] : nullptr;
}

class Builder {
 public:
  explicit Builder(const hwloc_obj& root) {
    list_numa_nodes(root, kUnknown);
    // Some exports record no sizes at all.
    if (std::ranges::none_of(machine_.numa_nodes, &NumaNode::has_memory)) {
      for (NumaNode& node : machine_.numa_nodes) node.has_memory = true;
    }
    for (const NumaNode& node : machine_.numa_nodes) {
      if (node.has_memory) with_memory_.insert(node.index);
    }
    if (machine_.numa_nodes.size() == 1) machine_.parts[0].numa = machine_.numa_nodes[0].index;
    add_children(root, 0, own_memory(root).value_or(kUnknown));
    // hwloc hangs the buses of a single socket from the machine.
    if (machine_.sockets() == 1) {
      for (Part& part : machine_.parts) part.socket = 0;
    }
  }

  Machine take() { return std::move(machine_); }

 private:
  [[nodiscard]] int last() const { return static_cast<int>(machine_.parts.size()) - 1; }

  void list_numa_nodes(const hwloc_obj& object, int socket) {
    if (object.type == HWLOC_OBJ_PACKAGE) socket = static_cast<int>(object.logical_index);
    if (object.type == HWLOC_OBJ_NUMANODE) {
      machine_.numa_nodes.push_back(
          {static_cast<int>(object.os_index), socket, object.attr->numanode.local_memory > 0});
    }
    for (const hwloc_obj* first : {object.memory_first_child, object.first_child}) {
      for (const hwloc_obj* child : siblings(first)) list_numa_nodes(*child, socket);
    }
  }

  [[nodiscard]] std::optional<int> own_memory(const hwloc_obj& object) const {
    for (const int index : members_of(object.nodeset)) {
      if (with_memory_.contains(index)) return index;
    }
    return std::nullopt;
  }

  /// A child whose own nodes have no memory takes `nearest_memory`.
  void add_children(const hwloc_obj& object, int index, int nearest_memory) {
    if (const std::string vendor = info(object, "CPUVendor"); !vendor.empty()) {
      machine_.cpu_vendor = vendor;
      machine_.cpu_family =
          static_cast<int>(parse_whole(info(object, "CPUFamilyNumber")).value_or(0));
    }
    if (machine_.cpu_model.empty()) machine_.cpu_model = info(object, "CPUModel");
    for (const hwloc_obj* child : siblings(object.first_child)) {
      const bool socket = child->type == HWLOC_OBJ_PACKAGE;
      Part& part = machine_.add(socket ? PartKind::socket : PartKind::cpus, index,
                                formatted("{}/{:05}", child->depth, child->logical_index));
      if (socket) part.socket = static_cast<int>(child->logical_index);
      part.numa = own_memory(*child).value_or(nearest_memory);
      part.cpus = members_of(child->cpuset);
      add_children(*child, last(), part.numa);
    }
    for (const hwloc_obj* child : siblings(object.io_first_child)) {
      if (child->type != HWLOC_OBJ_BRIDGE || is_pci_bridge(*child)) {
        add_on_bus(*child, index);
        continue;
      }
      const auto& bus = child->attr->bridge.downstream.pci;
      machine_.add(PartKind::host_bridge, index,
                   formatted("{:04x}:{:02x}", bus.domain, bus.secondary_bus));
      add_bus(*child, last());
    }
  }

  /// A root bus or a switch's inner one, on which each bridge is a port.
  void add_bus(const hwloc_obj& owner, int index) {
    int chipset = kUnknown;
    for (const hwloc_obj* child : siblings(owner.io_first_child)) {
      const bool on_chipset = is_pci_bridge(*child) && is_chipset_port(pci_of(*child));
      if (on_chipset && chipset == kUnknown) {
        machine_.add(PartKind::chipset, index, address_of(pci_of(*child))).vendor = kIntelVendor;
        chipset = last();
      }
      add_on_bus(*child, on_chipset ? chipset : index);
    }
  }

  void add_on_bus(const hwloc_obj& object, int parent) {
    if (!is_pci_bridge(object)) return add_function(object, object, nullptr, parent);
    for (const hwloc_obj* below : siblings(object.io_first_child)) {
      if (!is_pci_bridge(*below)) {
        add_function(*below, *below, &object, parent);
      } else if (const hwloc_obj* gpu = gpu_of_card(*below)) {
        add_function(*gpu, *below, &object, parent);
      } else {
        const bool chipset = pci_of(*below).vendor_id == kAmdCpuVendor;
        add_part(chipset ? PartKind::chipset : PartKind::pcie_switch, *below, *below, &object,
                 parent);
        add_bus(*below, last());
      }
    }
  }

  /// `end` is what faces the port: the function itself, or its card's upper bridge.
  Part& add_part(PartKind kind, const hwloc_obj& function, const hwloc_obj& end,
                 const hwloc_obj* port, int parent) {
    const Pci& pci = pci_of(function);
    Part& part = machine_.add(kind, parent, address_of(pci));
    part.vendor = pci.vendor_id;
    part.device = pci.device_id;
    part.pci_class = pci.class_id;
    part.model = info(function, "PCIDevice");
    part.link.end = address_of(pci_of(end));
    part.link.function_gbs = speed_of(pci);
    part.link.seen_gbs = speed_of(pci_of(end));
    if (port != nullptr) {
      part.link.port = address_of(pci_of(*port));
      part.link.seen_gbs = least_known(part.link.seen_gbs, speed_of(pci_of(*port)));
    }
    return part;
  }

  void add_function(const hwloc_obj& function, const hwloc_obj& end, const hwloc_obj* port,
                    int parent) {
    if (function.type != HWLOC_OBJ_PCI_DEVICE) return;
    const Pci& pci = pci_of(function);
    if (address_of(pci) == "0000:00:00.0") machine_.host_bridge_device = pci.device_id;
    const bool gpu = is_gpu(pci);
    if (!gpu && !is_nic(pci)) return;
    Part& part = add_part(gpu ? PartKind::gpu : PartKind::nic, function, end, port, parent);
    if (gpu) part.ignored = why_not_compute(pci, port);
    for (const hwloc_obj* device : siblings(function.io_first_child)) {
      if (device->type != HWLOC_OBJ_OS_DEVICE || device->name == nullptr) continue;
      // The names of network interfaces can hold their hardware addresses.
      if (gpu || device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS)
        part.devices.push_back(without_guid(device->name));
      if (const std::string hive = info(*device, "XGMIHiveID"); !hive.empty())
        part.hive = hives_.emplace(hive, hives_.size()).first->second;
    }
  }

  Machine machine_;
  std::set<int> with_memory_;  ///< NUMA nodes.
  std::map<std::string, int> hives_{{"0", 0}};
};

}  // namespace

Machine machine_from_hwloc() { return Builder(root_of(load_this_machine())).take(); }

void require_hwloc() { load_hwloc(); }

Machine machine_from_xml(const std::string& xml, const std::string& name) {
  return Builder(root_of(load_xml(xml, name))).take();
}

}  // namespace riser
