#include "topology/discovery.hpp"

#include <sched.h>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/log.hpp"
#include "topology/hwloc_machine.hpp"
#include "topology/report.hpp"
#include "topology/stored.hpp"
#include "topology/system_files.hpp"

namespace riser {
namespace {

namespace fs = std::filesystem;

Machine discover() {
  // This machine's sysfs says nothing about another's export.
  if (const auto file = read_variable("HWLOC_XMLFILE")) {
    try {
      return Discovery::from_file(*file);
    } catch (const Error& error) {
      log(LogLevel::warn, "HWLOC_XMLFILE: {}; taking the machine as flat", error.what());
      return {};
    }
  }
  Machine machine;
  try {
    machine = machine_from_hwloc();
  } catch (const Error& error) {
    log(LogLevel::warn, "{}; taking the machine as flat", error.what());
  }
  machine.learn_from(read_kfd(system_path("/sys/class/kfd/kfd/topology/nodes")));
  for (Part& part : machine.parts) {
    if (!part.link.end.empty()) read_modes(part.link, part.name);
  }
  return machine;
}

/// From <topology> on, and without comments, which hwloc's built-in parser rejects.
std::string bare_xml(std::string_view text) {
  constexpr std::string_view kEnd = "-->";
  std::string xml;
  for (;;) {
    const std::size_t start = text.find("<!--");
    xml += text.substr(0, start);
    const std::size_t end = text.find(kEnd, start);
    if (end == std::string_view::npos) return xml.erase(0, xml.find("<topology"));
    text.remove_prefix(end + kEnd.size());
  }
}

Machine from_kfd_folder(const fs::path& folder) {
  for (const char* nodes : {"topology/nodes", "nodes", "."}) {
    Machine machine;
    machine.learn_from(read_kfd(folder / nodes));
    if (!machine.kfd.empty()) return machine;
  }
  fail(ErrorCode::invalid_argument,
       "{} is a folder, but no copy of /sys/class/kfd/kfd/topology: it has no nodes/N/properties",
       folder.string());
}

}  // namespace

const Machine& Discovery::here() {
  static const Machine machine = discover();
  return machine;
}

Machine Discovery::from_file(const fs::path& path) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return from_kfd_folder(path);
  return from_bytes(read_file(path, kMostStoredBytes), path);
}

Machine Discovery::from_bytes(std::string bytes, const std::string& name) {
  const std::string text = plain_text(std::move(bytes), name);
  if (text.starts_with('{')) return machine_of_report(text, name);
  const auto has = [&](std::string_view tag) { return text.find(tag) != std::string::npos; };
  if (text.starts_with('<') && has("<topology") && has("</topology>"))
    return machine_from_xml(bare_xml(text), name);
  if (has("<system")) {
    fail(ErrorCode::invalid_argument,
         "{} is RCCL's own XML, not hwloc's; export that with: lstopo machine.xml", name);
  }
  if (text.starts_with('<') && (has("topology") || text.find("\n<") == std::string::npos))
    fail(ErrorCode::invalid_argument, "{} is truncated: it ends before </topology>", name);
  fail(ErrorCode::invalid_argument,
       "{} is neither an export by `lstopo FILE.xml` nor a report by `riser doctor --report`",
       name);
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
