#include "topology/machine.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"

namespace riser {
namespace {

/// Adapters worth a rank's traffic: those with RDMA if there are any, and no management ports.
std::vector<const Part*> fast_nics(const Machine& machine) {
  std::vector<const Part*> nics;
  for (const Part& part : machine.parts) {
    if (part.kind == PartKind::nic) nics.push_back(&part);
  }
  const auto lacks_rdma = [](const Part* nic) { return nic->devices.empty(); };
  if (!std::ranges::all_of(nics, lacks_rdma)) std::erase_if(nics, lacks_rdma);
  double fastest = 0;
  for (const Part* nic : nics) fastest = std::max(fastest, nic->link.gbs());
  std::erase_if(nics, [&](const Part* nic) { return nic->link.gbs() < fastest / 4; });
  return nics;
}

/// The adapter that shares the most of its path with `wanted`. Cards take turns among equals.
std::string nearest_nic(const Machine& machine, const Part& wanted) {
  const std::vector<const Part*> nics = fast_nics(machine);
  if (nics.empty()) return {};
  const std::vector<Part>& parts = machine.parts;
  std::vector<int> nics_below(parts.size());
  for (const Part* nic : nics) nics_below[nic - parts.data()] = 1;
  for (std::size_t index = parts.size() - 1; index > 0; --index)
    nics_below[parts[index].parent] += nics_below[index];
  // The highest part that holds just the nearest adapters, and so stands for that set.
  const auto holder_for = [&](const Part& part) {
    std::size_t index = &part - parts.data();
    while (index != 0 &&
           (nics_below[index] == 0 || nics_below[index] == nics_below[parts[index].parent]))
      index = parts[index].parent;
    return index;
  };
  const std::size_t holder = holder_for(wanted);
  std::vector<bool> held(parts.size());
  for (std::size_t index = holder; index < parts.size(); ++index)
    held[index] = index == holder || held[parts[index].parent];
  std::vector<const Part*> nearest = nics;
  std::erase_if(nearest, [&](const Part* nic) { return !held[nic - parts.data()]; });
  const auto turn = std::ranges::count_if(machine.cards(), [&](const Part* card) {
    return card->name < wanted.name && holder_for(*card) == holder;
  });
  return nearest[turn % nearest.size()]->name;
}

Place place_of(const Machine& machine, const Part& part) {
  Place place{{}, part.socket, part.numa, nearest_nic(machine, part)};
  for (const Part* level : machine.path_to(part))
    place.path.push_back({level->name, level->kind, level->link.gbs()});
  return place;
}

/// The group for the CPU node that a GPU's link leads to, or else the machine. `groups` has every
/// CPU node, with its part or kUnknown.
int parent_by_kfd(Machine& machine, const KfdNode& gpu, std::map<int, int>& groups) {
  // That link comes first, and those to far nodes follow.
  for (const KfdLink& link : gpu.links) {
    const auto group = groups.find(link.to);
    if (group == groups.end()) continue;
    if (group->second == kUnknown) {
      group->second = static_cast<int>(machine.parts.size());
      machine.add(PartKind::cpus, 0, formatted("kfd/{:05}", link.to)).numa = link.to;
    }
    return group->second;
  }
  return 0;
}

}  // namespace

bool is_integrated(std::string_view architecture) {
  constexpr auto kTargets = std::to_array<std::string_view>(
      {"gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103",
       "gfx1150", "gfx1152", "gfx1153"});
  // Virtual cards may have an ending.
  return std::ranges::count(kTargets, architecture.substr(0, architecture.find('-'))) != 0;
}

std::string without_guid(std::string name) {
  constexpr std::size_t kGuidDigits = 16;
  const std::size_t digits = name.find_last_not_of("0123456789abcdef") + 1;
  if (name.size() - digits >= kGuidDigits) name.resize(digits);
  return name;
}

int Machine::sockets() const {
  return static_cast<int>(std::ranges::count(parts, PartKind::socket, &Part::kind));
}

std::vector<const Part*> Machine::cards() const {
  std::vector<const Part*> found;
  for (const Part& part : parts) {
    if (part.is_card()) found.push_back(&part);
  }
  std::ranges::sort(found, {}, &Part::name);
  return found;
}

const Part* Machine::find_gpu(std::string_view address) const {
  const auto found = std::ranges::find_if(
      parts, [&](const Part& part) { return part.kind == PartKind::gpu && part.name == address; });
  return found != parts.end() ? &*found : nullptr;
}

const KfdNode* Machine::find_kfd_node(std::string_view address) const {
  const auto found = std::ranges::find(kfd, address, &KfdNode::pci);
  return found != kfd.end() ? &*found : nullptr;
}

std::vector<const Part*> Machine::path_to(const Part& part) const {
  std::vector<const Part*> path;
  for (const Part* level = &part; level->parent != kUnknown; level = &parts[level->parent])
    path.push_back(level);
  std::ranges::reverse(path);
  return path;
}

Machine Machine::outline() const {
  std::vector<bool> wanted(parts.size());
  for (std::size_t index = parts.size() - 1; index > 0; --index) {
    const PartKind kind = parts[index].kind;
    if (wanted[index] || kind == PartKind::gpu || kind == PartKind::nic || kind == PartKind::socket)
      wanted[index] = wanted[parts[index].parent] = true;
  }
  Machine outline = *this;
  outline.parts.resize(1);
  std::vector<int> renumbered(parts.size());
  for (std::size_t index = 1; index < parts.size(); ++index) {
    if (!wanted[index]) continue;
    renumbered[index] = static_cast<int>(outline.parts.size());
    outline.parts.emplace_back(parts[index]).parent = renumbered[parts[index].parent];
  }
  return outline;
}

Place Machine::place_of_card(std::string_view address) const {
  const Part* card = find_gpu(address);
  return card != nullptr ? place_of(*this, *card) : Place{};
}

Place Machine::place_of_cpus(const std::vector<int>& cpus) const {
  const Part* smallest = &parts.front();
  for (const Part& part : parts) {
    const auto holds = [&](int cpu) { return std::ranges::binary_search(part.cpus, cpu); };
    if (!cpus.empty() && std::ranges::all_of(cpus, holds)) smallest = &part;
  }
  return place_of(*this, *smallest);
}

Part& Machine::add(PartKind kind, int parent, std::string name) {
  Part part;
  part.kind = kind;
  part.parent = parent;
  part.name = std::move(name);
  part.socket = parts.at(parent).socket;
  part.numa = parts.at(parent).numa;
  return parts.emplace_back(std::move(part));
}

void Machine::use_only(const std::vector<std::string>& addresses, const std::string& reason) {
  for (const std::string& address : addresses) {
    if (find_gpu(address) == nullptr) add(PartKind::gpu, 0, address).vendor = kAmdGpuVendor;
  }
  for (Part& part : parts) {
    if (std::ranges::find(addresses, part.name) != addresses.end()) {
      part.ignored.clear();
    } else if (part.is_card()) {
      part.ignored = reason;
    }
  }
}

void Machine::learn_from(std::vector<KfdNode> nodes) {
  kfd = std::move(nodes);
  const bool knows_numa = !numa_nodes.empty();
  std::map<int, int> groups;
  for (const KfdNode& node : kfd) {
    if (node.is_gpu()) continue;
    groups.emplace(node.index, kUnknown);
    if (!knows_numa) numa_nodes.push_back({node.index});
  }
  std::map<std::string, std::size_t> gpus;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    if (parts[index].kind == PartKind::gpu) gpus.emplace(parts[index].name, index);
  }
  for (KfdNode& node : kfd) {
    if (!node.is_gpu()) continue;
    // The driver numbers a GPU's partitions as if they were its PCI functions.
    if (!gpus.contains(node.pci)) node.pci.back() = '0';
    if (!gpus.contains(node.pci)) {
      Part& added =
          add(PartKind::gpu, knows_numa ? 0 : parent_by_kfd(*this, node, groups), node.pci);
      added.vendor = node.vendor;
      added.device = node.device;
      gpus.emplace(node.pci, parts.size() - 1);
    }
    Part& gpu = parts[gpus.at(node.pci)];
    gpu.architecture = node.architecture;
    gpu.hive = node.hive;
    if (is_integrated(node.architecture)) gpu.ignored = kIntegrated;
  }
}

}  // namespace riser
