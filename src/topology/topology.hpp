#pragma once

#include <string>
#include <vector>

namespace riser {

/// Where a rank's card, or its cores, hang in the machine.
struct Place {
  static constexpr int kUnknown = -1;

  /// Names from the machine downwards: sockets, NUMA groups, caches, bridges, then the thing
  /// itself. They are the same in every process, and sort in hardware order. Empty when unknown.
  std::vector<std::string> path;
  int socket = kUnknown;
};

/// A plain value, from which every rank works out the same route.
struct Topology {
  /// By rank.
  std::vector<Place> places;
  /// By writer, then reader: why the one cannot write the other's VRAM, or empty if it can.
  std::vector<std::vector<std::string>> p2p_obstacles;
};

}  // namespace riser
