// How ranks tell each other where they are.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "topology/topology.hpp"

namespace riser {

void to_json(nlohmann::json& json, const Place& place);
void from_json(const nlohmann::json& json, Place& place);

}  // namespace riser
