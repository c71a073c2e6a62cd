#include "topology/peer_access.hpp"

#include <algorithm>
#include <array>

namespace riser {

std::optional<bool> root_complex_passes_p2p(const Machine& machine) {
  constexpr int kZenFamily = 0x17;
  if (machine.cpu_vendor == "AuthenticAMD") return machine.cpu_family >= kZenFamily;
  if (machine.cpu_vendor != "GenuineIntel") return std::nullopt;
  // The kernel lists the host bridges of Xeons and their desktop twins, and the list grows.
  constexpr auto kListed = std::to_array(
      {0x3c00, 0x3c01, 0x2f00, 0x2f01, 0x2020, 0x2030, 0x2031, 0x2032, 0x2033, 0x09a2});
  if (std::ranges::count(kListed, machine.host_bridge_device) != 0) return true;
  const bool desktop = machine.cpu_model.find("Core(TM)") != std::string::npos;
  return desktop && machine.host_bridge_device != 0 ? std::optional(false) : std::nullopt;
}

bool share_a_switch(const Machine& machine, const Part& first, const Part& second) {
  const auto other = machine.path_to(second);
  return std::ranges::any_of(machine.path_to(first), [&](const Part* part) {
    // To the kernel, the slots of Intel's chipsets are root ports.
    return is_switch(part->kind) && !part->link.end.empty() && std::ranges::count(other, part) != 0;
  });
}

std::vector<std::vector<PeerAccess>> peer_access(const Machine& machine,
                                                 const std::vector<const Part*>& cards) {
  std::map<const Part*, const KfdNode*> nodes;
  for (const Part* card : cards) nodes[card] = machine.find_kfd_node(card->name);
  const bool processor_blocks = root_complex_passes_p2p(machine) == false;
  const auto between = [&](const Part& writer, const Part& reader) -> PeerAccess {
    if (const auto row = machine.seen_obstacles.find(writer.name);
        row != machine.seen_obstacles.end() && row->second.contains(reader.name)) {
      return {row->second.at(reader.name)};
    }
    const KfdNode* from = nodes.at(&writer);
    const KfdNode* to = nodes.at(&reader);
    if (from != nullptr && to != nullptr) {
      const bool linked = std::ranges::any_of(from->links, [&](const KfdLink& link) {
        return link.to == to->index && (link.flags & KfdLink::kNoPeerDma) == 0;
      });
      return {linked ? "" : "the driver lists no peer link"};
    }
    if (processor_blocks && !share_a_switch(machine, writer, reader))
      return {"the kernel passes no peer traffic through this processor"};
    return {"", true};
  };
  std::vector<std::vector<PeerAccess>> rows;
  for (const Part* writer : cards) {
    auto& row = rows.emplace_back();
    for (const Part* reader : cards) row.push_back(between(*writer, *reader));
  }
  return rows;
}

}  // namespace riser
