#include "comm/routing.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/log.hpp"
#include "base/shared_library.hpp"
#include "hip/card.hpp"
#include "topology/discovery.hpp"
#include "topology/report.hpp"
#include "topology/route.hpp"

namespace riser {
namespace {

/// These ranks alone, numbered from 0.
Topology part_of(const Topology& topology, const std::vector<int>& ranks) {
  Topology part{{}, {}, topology.p2p_level};
  for (const int writer : ranks) {
    part.places.push_back(topology.places[writer]);
    auto& obstacles = part.p2p_obstacles.emplace_back();
    for (const int reader : ranks) {
      if (topology.bridges.contains({writer, reader}))
        part.bridges.emplace(part.places.size() - 1, obstacles.size());
      obstacles.push_back(topology.p2p_obstacles[writer][reader]);
    }
  }
  return part;
}

bool tries_p2p(const Topology& topology, const std::vector<int>& node, const Settings& settings) {
  Topology part = part_of(topology, node);
  if (settings.transport == TransportKind::p2p) part.p2p_level = P2pLevel::machine;
  for (int writer = 0; writer < std::ssize(node); ++writer) {
    if (!p2p_readers(part, writer, {}).empty()) return settings.transport != TransportKind::host;
  }
  return false;
}

}  // namespace

Ring ring_of(const Topology& topology) {
  const bool sockets_known = std::ranges::count(topology.places, kUnknown, &Place::socket) == 0;
  std::vector<Site> sites;
  for (std::vector<int>& branch : branches_of(topology)) {
    std::vector<Uplink> uplinks;
    for (std::size_t depth = 0; depth < branch.size(); ++depth) {
      const Level& level = topology.places[sites.size()].path[depth];
      if (level.kind == PartKind::socket ? sockets_known : level.kind > PartKind::host_bridge)
        uplinks.push_back({branch[depth], level.gbs, is_pcie(level.kind)});
    }
    sites.push_back({std::move(uplinks), std::move(branch)});
  }
  return Ring(ring_order(topology), std::move(sites));
}

Ring ring_of(const Topology& topology, const std::vector<std::vector<int>>& nodes) {
  std::vector<int> order;
  std::vector<Site> sites(topology.places.size());
  for (int node = 0; node < std::ssize(nodes); ++node) {
    const std::vector<int>& ranks = nodes[node];
    const Ring within = ring_of(part_of(topology, ranks));
    for (int index = 0; index < within.size(); ++index) {
      order.push_back(ranks[within.at(index)]);
      sites[ranks[index]] = within.site_of(index);
      sites[ranks[index]].node = node;
    }
  }
  return Ring(std::move(order), std::move(sites));
}

std::vector<int> p2p_readers(const Topology& topology, int writer,
                             std::optional<TransportKind> forced) {
  std::vector<int> readers;
  for (int reader = 0; reader < std::ssize(topology.places); ++reader) {
    if (reader != writer &&
        choose_link(topology, writer, reader, forced).transport == TransportKind::p2p)
      readers.push_back(reader);
  }
  return readers;
}

bool cards_are_virtual() {
  const auto runtime = SharedLibrary::find_loaded("libamdhip64");
  return runtime && runtime->has("riser_vgpu_register");
}

bool cards_keep_time() {
  if (!cards_are_virtual()) return true;
  bool (*keeps_time)() = nullptr;
  SharedLibrary::find_loaded("libamdhip64").value().bind(keeps_time, "riser_vgpu_keeps_time");
  return keeps_time();
}

void rule_out_p2p(Topology& topology, const std::vector<int>& ranks, const std::string& reason) {
  for (const int writer : ranks) {
    for (const int reader : ranks) {
      if (std::string& obstacle = topology.p2p_obstacles[writer][reader]; obstacle.empty())
        obstacle = reason;
    }
  }
}

void avoid_freezes(Bootstrap& bootstrap, const PeerTable& peer_table, Topology& topology) {
  const int rank = bootstrap.rank();
  const std::vector<std::string> reasons = bootstrap.gather_results([&] {
    const bool is_at_risk = tries_p2p(topology, peer_table.node_of(rank), peer_table.settings());
    return is_at_risk ? remembered_freeze(cards_are_virtual()).value_or("") : "";
  });
  for (const std::vector<int>& node : peer_table.nodes()) {
    const auto witness =
        std::ranges::find_if(node, [&](int each) { return !reasons[each].empty(); });
    if (witness == node.end()) continue;
    rule_out_p2p(topology, node, reasons[*witness]);
    if (*witness == rank && !peer_table.settings().transport)
      warn_once("a freeze", formatted("the cards keep to host memory: {}", reasons[rank]));
  }
}

std::optional<FreezeMark> mark_for_freezes(int rank, const PeerTable& peer_table,
                                           const Topology& topology, FreezeMark::When when) {
  const std::vector<int>& node = peer_table.node_of(rank);
  if (rank != node.front() || peer_table.settings().usage == Usage::trial ||
      !tries_p2p(topology, node, peer_table.settings()) || !cards_keep_time())
    return std::nullopt;
  std::set<std::string> cards;
  for (const int member : node) cards.insert(peer_table[member].pci_address);
  return std::make_optional<FreezeMark>(join(cards, " "), cards_are_virtual(), when);
}

Hardware gather_hardware(Bootstrap& bootstrap, const PeerTable& peer_table,
                         const Topology& topology, const Settings& settings) {
  const auto describe_self = [&] {
    if (!peer_table.on_cards()) return describe_host_rank(Discovery::here());
    std::vector<std::string> readers;
    for (const int reader : p2p_readers(topology, bootstrap.rank(), settings.transport))
      readers.push_back(peer_table[reader].pci_address);
    return describe_card(Discovery::here(), peer_table[bootstrap.rank()].pci_address,
                         hip::architecture(hip::current_card()), cards_are_virtual(), readers);
  };
  return bootstrap.gather(describe_self);
}

void dump_topology(const std::string& file, const PeerTable& peer_table,
                   const Topology& topology) try {
  Machine machine = Discovery::here().outline();
  const std::vector<int> cards = peer_table.on_cards() ? peer_table.node_of(0) : std::vector<int>();
  std::vector<std::string> addresses;
  for (const int writer : cards) {
    addresses.push_back(peer_table[writer].pci_address);
    for (const int reader : cards) {
      if (reader != writer)
        machine.seen_obstacles[addresses.back()][peer_table[reader].pci_address] =
            topology.p2p_obstacles[writer][reader];
    }
  }
  machine.use_only(addresses, "it is not in this communicator");
  write_output(file, report_of(machine));
} catch (const std::exception& error) {
  log(LogLevel::warn, "NCCL_TOPO_DUMP_FILE: {}", error.what());
}

}  // namespace riser
