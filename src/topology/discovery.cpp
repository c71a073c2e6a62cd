#include "topology/discovery.hpp"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/shared_library.hpp"

namespace riser {
namespace {

#define RISER_HWLOC_FUNCTIONS(X)    \
  X(hwloc_bitmap_isset)             \
  X(hwloc_get_obj_by_depth)         \
  X(hwloc_topology_destroy)         \
  X(hwloc_topology_init)            \
  X(hwloc_topology_load)            \
  X(hwloc_topology_set_components)  \
  X(hwloc_topology_set_flags)       \
  X(hwloc_topology_set_type_filter) \
  X(hwloc_topology_set_xml)

struct Hwloc {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define RISER_HWLOC_MEMBER(name) decltype(&::name) name = nullptr;
  RISER_HWLOC_FUNCTIONS(RISER_HWLOC_MEMBER)
};

const Hwloc& hwloc() {
  static const Hwloc bound = [] {
    const auto library = SharedLibrary::open("libhwloc.so.15");
    if (!library) fail(ErrorCode::system, "hwloc 2 (libhwloc.so.15) is not installed");
    Hwloc functions;
#define RISER_HWLOC_BIND(name) library->bind(functions.name, #name);
    RISER_HWLOC_FUNCTIONS(RISER_HWLOC_BIND)
    return functions;
  }();
  return bound;
}

std::shared_ptr<hwloc_topology> load(const std::optional<std::string>& file) {
  const Hwloc& api = hwloc();
  hwloc_topology_t raw = nullptr;
  if (api.hwloc_topology_init(&raw) != 0) fail_with_errno("start hwloc");
  const std::shared_ptr<hwloc_topology> topology(raw, api.hwloc_topology_destroy);

  // Ranks confined to different cores must still see one and the same machine.
  api.hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  api.hwloc_topology_set_type_filter(raw, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL);
  api.hwloc_topology_set_type_filter(raw, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  // x86 discovery rebinds the calling thread, and the others start GPU runtimes or talk to X11.
  for (const char* component : {"x86", "cuda", "gl", "levelzero", "nvml", "opencl", "rsmi"}) {
    api.hwloc_topology_set_components(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  if ((file && api.hwloc_topology_set_xml(raw, file->c_str()) != 0) ||
      api.hwloc_topology_load(raw) != 0) {
    fail_with_errno(formatted("read the topology of {}", file.value_or("this machine")));
  }
  return topology;
}

std::string address_of(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
  return formatted("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func);
}

std::string label_of(const hwloc_obj& object) {
  if (object.type == HWLOC_OBJ_PCI_DEVICE) return address_of(object.attr->pcidev);
  if (object.type != HWLOC_OBJ_BRIDGE)
    return formatted("{}/{:05}", object.depth, object.logical_index);
  const auto& bridge = object.attr->bridge;
  if (bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) return address_of(bridge.upstream.pci);
  return formatted("{:04x}:{:02x}", bridge.downstream.pci.domain,
                   bridge.downstream.pci.secondary_bus);
}

Place place_of(const hwloc_obj* object) {
  Place place;
  for (; object->parent != nullptr; object = object->parent) {
    place.path.push_back(label_of(*object));
    if (object->type == HWLOC_OBJ_PACKAGE) place.socket = static_cast<int>(object->logical_index);
  }
  std::ranges::reverse(place.path);
  return place;
}

}  // namespace

const Discovery& Discovery::here() {
  static const Discovery machine = [] {
    Discovery found;
    try {
      found.topology_ = load(std::nullopt);
    } catch (const Error& error) {
      log(LogLevel::warn, "{}; taking the machine as flat, with the ring in rank order",
          error.what());
    }
    return found;
  }();
  return machine;
}

Discovery Discovery::from_file(const std::string& path) {
  Discovery found;
  found.topology_ = load(path);
  return found;
}

Place Discovery::place_of_card(std::string_view pci_address) const {
  if (!topology_) return {};
  for (const hwloc_obj* device =
           hwloc().hwloc_get_obj_by_depth(topology_.get(), HWLOC_TYPE_DEPTH_PCI_DEVICE, 0);
       device != nullptr; device = device->next_cousin) {
    if (address_of(device->attr->pcidev) == pci_address) return place_of(device);
  }
  return {};
}

Place Discovery::place_of_cpus(const std::vector<int>& cpus) const {
  if (!topology_ || cpus.empty()) return {};
  const auto holds_all = [&](const hwloc_obj* object) {
    return std::ranges::all_of(
        cpus, [&](int cpu) { return hwloc().hwloc_bitmap_isset(object->cpuset, cpu) != 0; });
  };
  const hwloc_obj* smallest = hwloc().hwloc_get_obj_by_depth(topology_.get(), 0, 0);
  for (const hwloc_obj* child = smallest->first_child; child != nullptr;) {
    if (holds_all(child)) {
      smallest = child;
      child = child->first_child;
    } else {
      child = child->next_sibling;
    }
  }
  return place_of(smallest);
}

std::vector<int> allowed_cpus() {
  cpu_set_t set;
  std::vector<int> cpus;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace riser
