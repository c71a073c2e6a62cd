#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "topology/machine.hpp"

namespace riser {

struct Discovery {
  /// The machine that this process runs on, discovered once. Without hwloc it is flat, but for
  /// what the driver tells.
  static const Machine& here();
  /// From an hwloc XML export, a report, or a copy of the driver's topology folder.
  static Machine from_file(const std::filesystem::path& path);
  /// From the bytes of an export or a report. `name` is for messages.
  static Machine from_bytes(std::string bytes, const std::string& name);
};

/// The logical processors that the calling thread may run on.
std::vector<int> allowed_cpus();

}  // namespace riser
