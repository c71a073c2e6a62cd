#include "topology/report.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "topology/stored.hpp"

namespace riser {

// These names are stored. A member that is added later must be optional when read.
NLOHMANN_JSON_SERIALIZE_ENUM(PartKind, {{PartKind::machine, "machine"},
                                        {PartKind::socket, "socket"},
                                        {PartKind::cpus, "cpus"},
                                        {PartKind::host_bridge, "host_bridge"},
                                        {PartKind::chipset, "chipset"},
                                        {PartKind::pcie_switch, "switch"},
                                        {PartKind::gpu, "gpu"},
                                        {PartKind::nic, "nic"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LinkMode, width, gts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PcieLink, port, end, seen_gbs, function_gbs, now, best, device)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Part, kind, parent, name, socket, numa, vendor, device,
                                   pci_class, model, link, devices, architecture, hive, ignored)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NumaNode, index, socket, has_memory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KfdLink, type, to, weight, megabytes_per_second, flags)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KfdNode, index, cores, simds, pci, vendor, device, architecture,
                                   firmware, render_minor, hive, links)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Machine, parts, numa_nodes, cpu_vendor, cpu_family, cpu_model,
                                   host_bridge_device, kfd, seen_obstacles)

namespace {

constexpr StoredFormat kReport{"riser-report", 1};

void require_a_tree(const Machine& machine, const std::string& name) {
  constexpr int kDeepest = 64;
  // A part's name is repeated for every part below it.
  constexpr std::size_t kLongestName = 256;
  std::vector<int> depths;
  for (const Part& part : machine.parts) {
    const bool root = depths.empty();
    const bool hangs =
        root ? part.parent == kUnknown : part.parent >= 0 && part.parent < std::ssize(depths);
    if (!hangs || root != (part.kind == PartKind::machine) ||
        (!root && depths[part.parent] >= kDeepest)) {
      fail(ErrorCode::invalid_argument, "{} is damaged: part {} has a wrong parent or kind", name,
           depths.size());
    }
    if (part.name.size() > kLongestName) {
      fail(ErrorCode::invalid_argument, "{} is damaged: the name of part {} has over {} bytes",
           name, depths.size(), kLongestName);
    }
    depths.push_back(root ? 0 : depths[part.parent] + 1);
  }
  if (depths.empty()) fail(ErrorCode::invalid_argument, "{} is damaged: it has no parts", name);
}

}  // namespace

std::string report_of(const Machine& machine, const nlohmann::json& more) {
  nlohmann::json members = more;
  members["machine"] = machine.outline();
  return stored_text(kReport, members);
}

std::string report_of(const Machine& machine) {
  return report_of(machine, nlohmann::json::object());
}

Machine machine_of_report(const std::string& text, const std::string& name) {
  Machine machine;
  read_stored(text, name, kReport,
              [&](const nlohmann::json& report) { report.at("machine").get_to(machine); });
  require_a_tree(machine, name);
  return machine;
}

}  // namespace riser
