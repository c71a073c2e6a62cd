#include "topology/route.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/error.hpp"

namespace riser {

std::vector<int> ring_order(const Topology& topology) {
  std::vector<int> order(topology.places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](int left, int right) {
    return std::tie(topology.places[left].path, left) <
           std::tie(topology.places[right].path, right);
  });
  return order;
}

Link choose_link(const Topology& topology, int writer, int reader,
                 std::optional<Transport> forced) {
  const std::string& obstacle = topology.p2p_obstacles.at(writer).at(reader);
  if (forced == Transport::p2p && !obstacle.empty()) {
    fail(ErrorCode::invalid_usage,
         "RISER_TRANSPORT is p2p, but rank {} cannot reach rank {} so: {}", writer, reader,
         obstacle);
  }
  if (forced) return {*forced, "RISER_TRANSPORT asks for it"};
  if (!obstacle.empty()) return {Transport::host, obstacle};

  const int from = topology.places[writer].socket;
  const int to = topology.places[reader].socket;
  if (from != to && from != Place::kUnknown && to != Place::kUnknown) {
    return {Transport::host, "the cards are on different sockets, where peer writes are slow"};
  }
  return {Transport::p2p, "the driver allows peer access"};
}

}  // namespace riser
