#pragma once

#include <string>
#include <vector>

namespace riser::test {

/// For HWLOC_XMLFILE: a machine in which the virtual cards, in their order, hang under switches
/// with so many each. Cards have 16 GB/s, and the switches' links take turns among `uplink_gbs`.
/// With `has_bridges`, an Infinity Fabric bridge joins each two cards.
class MachineFile {
 public:
  explicit MachineFile(const std::vector<int>& switches, const std::vector<int>& uplink_gbs = {8},
                       bool has_bridges = false);
  MachineFile(const MachineFile&) = delete;
  MachineFile& operator=(const MachineFile&) = delete;
  ~MachineFile();

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace riser::test
