#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/vocabulary.hpp"
#include "topology/topology.hpp"

namespace riser {

struct Link {
  Transport transport;
  std::string reason;
};

/// The ranks in an order that visits each bridge and socket once, so that the ring crosses every
/// shared link once in each direction. Ranks in one place keep their order.
std::vector<int> ring_order(const Topology& topology);

/// How `writer` sends to `reader`. A `forced` transport that cannot be had is an error.
Link choose_link(const Topology& topology, int writer, int reader, std::optional<Transport> forced);

}  // namespace riser
