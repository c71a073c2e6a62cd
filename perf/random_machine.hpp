// Synthetic machines of any shape, for tests and benchmarks.
#pragma once

#include <algorithm>
#include <array>
#include <random>

#include "base/format.hpp"
#include "topology/topology.hpp"

namespace riser::test {

/// Up to two sockets, with up to two levels of switches of unequal speeds. A pair lacks p2p with
/// the chance `refusal`.
inline Topology random_topology(int ranks, double refusal, std::mt19937& random) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  constexpr std::array kSpeeds{4.0, 8.0, 16.0, 32.0};
  const int sockets = 1 + below(2);
  const std::size_t salt = random();
  Topology topology;
  for (int rank = 0; rank < ranks; ++rank) {
    Place& place = topology.places.emplace_back();
    place.socket = below(sockets);
    std::string name = formatted("s{}", place.socket);
    place.path.push_back({name, PartKind::socket, 32});
    for (int depth = 0, levels = 1 + below(3); depth < levels; ++depth) {
      name += formatted(".{}", below(2));
      place.path.push_back({name, depth == 0 ? PartKind::host_bridge : PartKind::pcie_switch,
                            kSpeeds[(std::hash<std::string>()(name) + salt) % kSpeeds.size()]});
    }
    place.path.push_back({formatted("{}.card{}", name, rank), PartKind::gpu, 16});
    auto& obstacles = topology.p2p_obstacles.emplace_back(ranks);
    for (std::string& obstacle : obstacles)
      obstacle = below(1000) < 1000 * refusal ? "refused" : "";
  }
  return topology;
}

}  // namespace riser::test
