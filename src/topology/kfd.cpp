#include "topology/kfd.hpp"

#include <algorithm>
#include <climits>

#include "base/format.hpp"
#include "topology/system_files.hpp"

namespace riser {
namespace {

namespace fs = std::filesystem;

class Properties {
 public:
  explicit Properties(const fs::path& folder)
      : values_(parse_kfd_properties(read_small_file(folder / "properties").value_or(""))) {}

  [[nodiscard]] bool has(std::string_view name) const { return values_.contains(name); }
  [[nodiscard]] std::uint64_t whole(std::string_view name) const {
    return has(name) ? values_.find(name)->second : 0;
  }
  int operator[](std::string_view name) const {
    return static_cast<int>(std::min<std::uint64_t>(whole(name), INT_MAX));
  }

 private:
  std::map<std::string, std::uint64_t, std::less<>> values_;
};

std::map<int, fs::path> numbered_folders(const fs::path& parent) {
  std::map<int, fs::path> folders;
  for (const fs::path& entry : entries_of(parent)) {
    const auto number = parse_whole(entry.filename().string());
    if (number && *number <= INT_MAX) folders[static_cast<int>(*number)] = entry;
  }
  return folders;
}

std::vector<KfdLink> read_links(const fs::path& node) {
  std::vector<KfdLink> links;
  for (const char* family : {"io_links", "p2p_links"}) {
    for (const auto& [index, folder] : numbered_folders(node / family)) {
      const Properties link(folder);
      if (!link.has("node_to")) continue;
      links.push_back(
          {link["type"], link["node_to"], link["weight"], link["max_bandwidth"], link["flags"]});
    }
  }
  return links;
}

/// 110000 is gfx1100, and 90010 is gfx90a.
std::string architecture_of(int version) {
  if (version == 0) return {};
  return formatted("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace

std::map<std::string, std::uint64_t, std::less<>> parse_kfd_properties(std::string_view text) {
  std::map<std::string, std::uint64_t, std::less<>> values;
  for (const std::string& line : lines_of(text)) {
    const std::size_t gap = line.find_first_of(" \t");
    if (gap == std::string::npos) continue;
    if (const auto number = parse_whole(trimmed(line.substr(gap))))
      values[line.substr(0, gap)] = *number;
  }
  return values;
}

std::vector<KfdNode> read_kfd(const fs::path& nodes) {
  std::vector<KfdNode> found;
  std::map<std::uint64_t, int> hives{{0, 0}};
  for (const auto& [index, folder] : numbered_folders(nodes)) {
    const Properties values(folder);
    if (!values.has("simd_count")) continue;
    KfdNode& node = found.emplace_back();
    node.index = index;
    node.cores = values["cpu_cores_count"];
    node.simds = values["simd_count"];
    node.links = read_links(folder);
    if (!node.is_gpu()) continue;
    const int location = values["location_id"];
    node.pci = formatted("{:04x}:{:02x}:{:02x}.{}", values["domain"], (location >> 8) & 0xff,
                         (location >> 3) & 0x1f, location & 7);
    node.vendor = values["vendor_id"];
    node.device = values["device_id"];
    node.architecture = architecture_of(values["gfx_target_version"]);
    node.firmware = values["fw_version"];
    node.render_minor = values["drm_render_minor"];
    node.hive = hives.emplace(values.whole("hive_id"), hives.size()).first->second;
  }
  return found;
}

}  // namespace riser
