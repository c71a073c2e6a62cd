#include "cli/topo/view.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "cli/survey.hpp"
#include "collectives/double_tree.hpp"
#include "collectives/selector.hpp"
#include "comm/calibration/profiles.hpp"
#include "comm/routing.hpp"
#include "exec/device/copy_staging.hpp"
#include "topology/peer_access.hpp"

namespace riser::cli {
namespace {

using Access = std::vector<std::vector<PeerAccess>>;

Topology topology_of(const TopoView& view, const Access& access, const Settings& settings) {
  Topology topology{view.places, {}, settings.p2p_level};
  for (int writer = 0; writer < view.ranks(); ++writer) {
    auto& obstacles = topology.p2p_obstacles.emplace_back();
    for (int reader = 0; reader < view.ranks(); ++reader) {
      if (view.card(writer).is_bridged_to(view.card(reader)))
        topology.bridges.emplace(writer, reader);
      obstacles.push_back(settings.p2p_disabled ? "NCCL_P2P_DISABLE or NCCL_P2P_LEVEL turns p2p off"
                                                : access[writer][reader].obstacle);
    }
  }
  return topology;
}

std::vector<std::vector<Link>> links_of(const TopoView& view, const Topology& topology,
                                        const Access& access, const Settings& settings) {
  std::vector<std::vector<Link>> links(view.ranks());
  for (int writer = 0; writer < view.ranks(); ++writer) {
    for (int reader = 0; reader < view.ranks(); ++reader) {
      Link& link = links[writer].emplace_back(Link{TransportKind::host, ""});
      if (writer == reader) continue;
      link = choose_link(topology, writer, reader, settings.transport);
      if (link.reason == kDriverAllows && access[writer][reader].assumed) {
        link.reason = "peer access is assumed, since no driver was asked";
      }
    }
  }
  return links;
}

/// A forced network transport makes each rank a node of its own.
std::vector<std::vector<int>> nodes_of(const TopoView& view, const Settings& settings) {
  std::vector<std::vector<int>> nodes;
  for (int rank = 0; rank < view.ranks(); ++rank) {
    if (nodes.empty() || forces_network(settings)) nodes.emplace_back();
    nodes.back().push_back(rank);
  }
  return nodes;
}

std::vector<std::vector<int>> children_in(const Machine& machine) {
  const bool lone_socket = machine.sockets() == 1;
  std::vector<std::vector<int>> children(machine.parts.size());
  std::vector<std::vector<int>> all(machine.parts.size());
  for (int index = 1; index < std::ssize(all); ++index)
    all[machine.parts[index].parent].push_back(index);
  // A child comes after its parent, so its own list is ready.
  for (std::size_t index = all.size(); index-- > 0;) {
    for (const int child : all[index]) {
      const PartKind kind = machine.parts[child].kind;
      if (kind == PartKind::cpus || (kind == PartKind::socket && lone_socket)) {
        std::ranges::copy(children[child], std::back_inserter(children[index]));
      } else {
        children[index].push_back(child);
      }
    }
  }
  return children;
}

std::optional<Profile> profile_of(const TopoView& view, const Settings& settings) {
  Hardware hardware;
  for (int rank = 0; rank < view.ranks(); ++rank) {
    std::vector<std::string> peers;
    for (int peer = 0; peer < view.ranks(); ++peer) {
      if (view.links[rank][peer].transport == TransportKind::p2p)
        peers.push_back(view.card(peer).name);
    }
    hardware.push_back(describe_card(view.machine, view.card(rank).name,
                                     view.card(rank).architecture, cards_are_virtual(), peers));
  }
  return stored_profile(hardware, settings);
}

}  // namespace

int TopoView::rank_of(int part) const {
  const auto found = std::ranges::find(cards, part);
  return found != cards.end() ? static_cast<int>(found - cards.begin()) : kUnknown;
}

int TopoView::partitions(const Part& card) const {
  return std::max(1, static_cast<int>(std::ranges::count(machine.kfd, card.name, &KfdNode::pci)));
}

TopoView view_of(const Machine& machine, const Settings& settings, bool here) {
  TopoView view;
  view.machine = machine.outline();
  view.children = children_in(view.machine);
  const auto cards = view.machine.cards();
  if (cards.size() > kMaxRanks) {
    fail(ErrorCode::invalid_argument,
         "the machine has {} GPUs, but a communicator holds at most {}", cards.size(), kMaxRanks);
  }
  for (const Part* card : cards) {
    view.cards.push_back(static_cast<int>(card - view.machine.parts.data()));
    view.places.push_back(view.machine.place_of_card(card->name));
  }
  if (cards.empty()) return view;

  const Access access = peer_access(view.machine, cards);
  Topology topology = topology_of(view, access, settings);
  const std::vector<std::vector<int>> nodes = nodes_of(view, settings);
  if (const auto freeze = here ? remembered_freeze(cards_are_virtual()) : std::nullopt)
    rule_out_p2p(topology, nodes.front(), *freeze);
  view.links = links_of(view, topology, access, settings);
  const Ring ring = ring_of(topology, nodes);
  const bool tunable = here && !settings.algorithm && !forces_network(settings) && ring.size() > 1;
  const auto profile = tunable ? profile_of(view, settings) : std::nullopt;
  if (profile && profile->prefers_host) {
    rule_out_p2p(topology, nodes.front(), kHostIsFaster);
    view.links = links_of(view, topology, access, settings);
  }
  for (int position = 0; position < ring.size(); ++position) view.ring.push_back(ring.at(position));
  bool through_host = true;
  for (int rank = 0; rank < ring.size(); ++rank)
    through_host = through_host && p2p_readers(topology, rank, settings.transport).empty();
  const TopoGraph topo{ring, true, through_host};
  for (const Tree& tree : shaped_by(topo, settings).trees) {
    auto& parents = view.trees.emplace_back();
    for (int rank = 0; rank < ring.size(); ++rank) parents.push_back(tree.parent(rank));
  }
  AlgorithmSelector selector(topo, 0, settings);
  if (profile) {
    selector.prefer(profile->preferences);
    view.timings = describe_timings(*profile);
  }
  if (nodes.size() == 1) view.sum_order = topo.sum_order;
  view.tuned = profile.has_value();
  if (!forces_network(settings)) {
    view.copy_engine_from_bytes = copy_engine_threshold(
        topo, settings, profile ? profile->copy_engine_from_bytes : std::nullopt);
  }
  view.algorithms = selector.choices_by_size();
  return view;
}

std::string title_of(const TopoView& view, int index) {
  const Part& part = view.machine.parts[index];
  std::vector<std::string> words;
  switch (part.kind) {
    case PartKind::machine:
    case PartKind::cpus:
      return "machine";
    case PartKind::socket:
      return formatted("socket {}", part.socket);
    case PartKind::host_bridge:
      return formatted("host bridge {}{}", part.name,
                       part.numa == kUnknown ? "" : formatted(", NUMA {}", part.numa));
    case PartKind::chipset:
      words = {"chipset"};
      break;
    case PartKind::pcie_switch:
      words = {"switch"};
      break;
    case PartKind::nic:
      words = {"NIC"};
      break;
    case PartKind::gpu:
      words = {part.is_card() ? formatted("GPU {}", view.rank_of(index)) : "unused"};
      break;
  }
  words.push_back(part.name);
  if (part.device != 0) words.push_back(formatted("[{}]", pci_id(part)));
  if (part.kind == PartKind::nic) std::ranges::copy(part.devices, std::back_inserter(words));
  if (!part.architecture.empty()) words.push_back(part.architecture);
  if (!part.model.empty() && part.ignored.empty()) words.push_back(part.model);
  return join(words, " ") + (part.ignored.empty() ? "" : ": " + part.ignored);
}

std::string describe(const PcieLink& link) {
  if (!link.best.known()) return link.seen_gbs > 0 ? formatted("~{:.1f} GB/s", link.seen_gbs) : "";
  const bool slower = link.now.known() && link.now.gbs() < link.best.gbs();
  return formatted("{}, {:.1f} GB/s{}", link.best.name(), link.best.gbs(),
                   slower ? "; now " + link.now.name() : "");
}

}  // namespace riser::cli
