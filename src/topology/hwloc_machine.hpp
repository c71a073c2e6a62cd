#pragma once

#include <string>

#include "topology/machine.hpp"

namespace riser {

/// What hwloc alone knows. Both fail where it is not installed.
Machine machine_from_hwloc();
Machine machine_from_xml(const std::string& xml, const std::string& name);

/// Fails, with the cause, unless the library loads.
void require_hwloc();

}  // namespace riser
