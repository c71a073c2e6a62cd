// A machine as a file that `riser topo --input` replays. docs/tools.md#reports has the format.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "topology/machine.hpp"

namespace riser {

/// `more` holds further members, which replaying ignores.
std::string report_of(const Machine& machine, const nlohmann::json& more);
std::string report_of(const Machine& machine);

/// `name` is for messages.
Machine machine_of_report(const std::string& text, const std::string& name);

}  // namespace riser
