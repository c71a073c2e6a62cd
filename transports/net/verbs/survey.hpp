// Reads this node's RDMA ports.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "transports/net/verbs/binding.hpp"
#include "transports/net/verbs/ports.hpp"

namespace riser::verbs {

struct Survey {
  std::map<std::string, Context> devices;
  std::vector<Port> ports;
  /// Why each other device was passed over.
  std::vector<Obstacle> obstacles;
};

/// Opens every device that the filter might allow.
Survey survey_ports(const PortFilter& filter);

}  // namespace riser::verbs
