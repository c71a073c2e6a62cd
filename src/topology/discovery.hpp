#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "topology/topology.hpp"

struct hwloc_topology;

namespace riser {

/// A machine as hwloc sees it. Without hwloc at run time it is flat: every place is unknown.
class Discovery {
 public:
  /// The machine that this process runs on, discovered once.
  static const Discovery& here();
  /// A machine from an hwloc XML export.
  static Discovery from_file(const std::string& path);

  [[nodiscard]] Place place_of_card(std::string_view pci_address) const;
  /// The smallest part of the machine that holds all of these logical processors.
  [[nodiscard]] Place place_of_cpus(const std::vector<int>& cpus) const;

 private:
  std::shared_ptr<hwloc_topology> topology_;
};

/// The logical processors that the calling thread may run on.
std::vector<int> allowed_cpus();

}  // namespace riser
