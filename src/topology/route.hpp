#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/vocabulary.hpp"
#include "topology/topology.hpp"

namespace riser {

inline constexpr const char* kDriverAllows = "the driver allows peer access";

struct Link {
  TransportKind transport;
  std::string reason;
};

/// The ring that loads the narrowest shared link least. That is a walk of the machine's tree, with
/// ranks in one place in their order, unless only some pairs have p2p.
std::vector<int> ring_order(const Topology& topology);

/// How `writer` sends to `reader`. A `forced` transport that cannot be had is an error.
Link choose_link(const Topology& topology, int writer, int reader,
                 std::optional<TransportKind> forced);

/// By rank, the parts above it as numbers, which are equal where two ranks share a part.
std::vector<std::vector<int>> branches_of(const Topology& topology);

}  // namespace riser
