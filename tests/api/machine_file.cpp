#include "tests/api/machine_file.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "base/format.hpp"

namespace riser::test {
namespace {

constexpr int kCardGbs = 16;

/// Card c is on bus 3 + 4 c, and the three buses before it are free for its bridges.
std::string switch_of(int first, int cards, int uplink_gbs, bool has_bridges) {
  const auto bridge = [](int bus, int device, int last, const char* vendor, int gbs, int below,
                         const std::string& inside) {
    return formatted(
        R"(<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[{:02x}-{:02x}]" )"
        R"(pci_busid="0000:{:02x}:{:02x}.0" pci_type="0604 [{}] [0000:0000] 00" )"
        R"(pci_link_speed="{}">{}</object>)",
        below, last, bus, device, vendor, gbs, inside);
  };
  std::string ports;
  for (int card = first; card < first + cards; ++card) {
    const int bus = 3 + 4 * card;
    const std::string hive = formatted(
        R"(<object type="OSDev" name="rsmi{}" osdev_type="1"><info name="XGMIHiveID" value="{}"/></object>)",
        card, 1 + card / 2);
    ports += bridge(2 + 4 * first, card, bus, "10b5:8747", kCardGbs, bus,
                    formatted(R"(<object type="PCIDev" pci_busid="0000:{:02x}:00.0" )"
                              R"(pci_type="0300 [1002:744c] [0000:0000] c8" pci_link_speed="{}">)"
                              "{}</object>",
                              bus, kCardGbs, has_bridges ? hive : ""));
  }
  const int last = 4 * (first + cards) - 1;
  return bridge(0, 1 + first, last, "1022:1483", uplink_gbs, 1 + 4 * first,
                bridge(1 + 4 * first, 0, last, "10b5:8747", uplink_gbs, 2 + 4 * first, ports));
}

}  // namespace

MachineFile::MachineFile(const std::vector<int>& switches, const std::vector<int>& uplink_gbs,
                         bool has_bridges)
    : path_(testing::TempDir() + "riser-machine-XXXXXX") {
  close(mkstemp(path_.data()));
  std::string inside;
  int first = 0;
  for (std::size_t index = 0; index < switches.size(); first += switches[index++])
    inside += switch_of(first, switches[index], uplink_gbs[index % uplink_gbs.size()], has_bridges);
  std::ofstream(path_) << formatted(
      R"(<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" {0} allowed_cpuset="0x1" allowed_nodeset="0x1">
<object type="NUMANode" {0} local_memory="1000000000"/>
<object type="PU" {0}/>
<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-7f]">{1}</object>
</object>
</topology>
)",
      R"(os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1")",
      inside);
}

MachineFile::~MachineFile() { unlink(path_.c_str()); }

}  // namespace riser::test
