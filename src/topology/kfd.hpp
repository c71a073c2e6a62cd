// The amdgpu driver's own picture of the machine, from /sys/class/kfd/kfd/topology.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace riser {

struct KfdLink {
  static constexpr int kPcie = 2;
  static constexpr int kXgmi = 11;
  static constexpr int kNoAtomics = 4 | 8;
  static constexpr int kNoPeerDma = 16;

  int type = 0;
  int to = 0;
  int weight = 0;
  int megabytes_per_second = 0;
  int flags = 0;
};

/// A NUMA node's CPUs, a GPU, or one partition of a GPU.
struct KfdNode {
  int index = 0;
  int cores = 0;
  int simds = 0;
  std::string pci;  ///< Partitions share their card's.
  int vendor = 0;
  int device = 0;
  std::string architecture;  ///< Empty where the driver is too old to tell.
  int firmware = 0;
  int render_minor = 0;
  /// Counts the XGMI hives from 1, since their own ids identify the hardware.
  int hive = 0;
  /// Both io_links and p2p_links. One to a GPU is the driver's permission.
  std::vector<KfdLink> links;

  [[nodiscard]] bool is_gpu() const { return simds > 0; }
};

/// The lines of a `properties` file that are a name and a number.
std::map<std::string, std::uint64_t, std::less<>> parse_kfd_properties(std::string_view text);

/// The nodes under a `nodes` folder, in order. Those that cannot be read, as in a container that
/// was not given the card, are left out.
std::vector<KfdNode> read_kfd(const std::filesystem::path& nodes);

}  // namespace riser
