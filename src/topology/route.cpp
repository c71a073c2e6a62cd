#include "topology/route.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"

namespace riser {
namespace {

P2pLevel distance(const Place& from, const Place& to) {
  if (from.socket != to.socket && from.socket != kUnknown && to.socket != kUnknown)
    return P2pLevel::machine;
  const auto [down, other] = std::ranges::mismatch(from.path, to.path);
  if (down == from.path.begin() || !is_switch(std::prev(down)->kind)) return P2pLevel::socket;
  const bool side_by_side = from.path.end() - down <= 1 && to.path.end() - other <= 1;
  return side_by_side ? P2pLevel::one_switch : P2pLevel::switches;
}

std::string_view describe(P2pLevel distance) {
  switch (distance) {
    case P2pLevel::machine:
      return "are on different sockets";
    case P2pLevel::socket:
      return "share no switch";
    case P2pLevel::switches:
      return "are several switches apart";
    default:
      return "share a switch";
  }
}

}  // namespace

Link choose_link(const Topology& topology, int writer, int reader,
                 std::optional<TransportKind> forced) {
  const std::string& obstacle = topology.p2p_obstacles.at(writer).at(reader);
  if (forced == TransportKind::p2p && !obstacle.empty()) {
    fail(ErrorCode::invalid_usage,
         "RISER_TRANSPORT is p2p, but rank {} cannot reach rank {} so: {}", writer, reader,
         obstacle);
  }
  if (forced) return {*forced, "RISER_TRANSPORT asks for it"};
  if (!obstacle.empty()) return {TransportKind::host, obstacle};
  if (topology.bridges.contains({writer, reader}))
    return {TransportKind::p2p, "an Infinity Fabric bridge joins the cards"};

  const P2pLevel apart = distance(topology.places[writer], topology.places[reader]);
  if (apart <= topology.p2p_level.value_or(P2pLevel::socket))
    return {TransportKind::p2p, kDriverAllows};
  return {TransportKind::host, formatted("the cards {}, {}", describe(apart),
                                         topology.p2p_level ? "which is beyond NCCL_P2P_LEVEL"
                                                            : "where peer writes are slow")};
}

std::vector<std::vector<int>> branches_of(const Topology& topology) {
  std::map<std::pair<int, std::string_view>, int> numbers;
  std::vector<std::vector<int>> branches;
  for (const Place& place : topology.places) {
    std::vector<int>& branch = branches.emplace_back();
    for (const Level& level : place.path) {
      const int parent = branch.empty() ? kUnknown : branch.back();
      branch.push_back(numbers.try_emplace({parent, level.name}, numbers.size()).first->second);
    }
  }
  return branches;
}

}  // namespace riser
