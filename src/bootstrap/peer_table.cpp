#include "bootstrap/peer_table.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/names.hpp"
#include "base/posix.hpp"
#include "hip/card.hpp"
#include "hip/targets.hpp"
#include "socket/message.hpp"
#include "topology/discovery.hpp"
#include "topology/peer_access.hpp"

namespace riser {
namespace {

/// How one rank's card reaches the others.
struct OwnPaths {
  std::vector<std::string> obstacles;
  std::vector<int> bridged;

  static auto fields(auto& self) { return std::tie(self.obstacles, self.bridged); }
};

PeerInfo describe_self(std::optional<int> card, const Settings& settings) {
  PeerInfo self;
  self.process = process_identity();
  self.kernel = boot_id();
  self.cpus = allowed_cpus();
  if (card) self.pci_address = hip::pci_address(*card);
  self.place = card ? Discovery::here().place_of_card(self.pci_address)
                    : Discovery::here().place_of_cpus(self.cpus);
  self.agreed_settings = settings.agreed();
  self.limits = settings;
  self.p2p_disabled = settings.p2p_disabled;
  self.mixes_graphs = settings.graph_mixing;
  if (card) self.processors = hip::processor_count(*card);
  if (card) self.reorders_in_hdp = hip::reorders_in_hdp(hip::architecture(*card));
  return self;
}

void require_agreement(const std::vector<PeerInfo>& peers, std::size_t rank) {
  const PeerInfo& first = peers.front();
  const PeerInfo& peer = peers[rank];
  for (const auto& [variable, value] : first.agreed_settings) {
    const std::string& other = peer.agreed_settings.at(variable);
    if (other == value) continue;
    fail(ErrorCode::invalid_usage, "{} is {} on rank 0 but {} on rank {}", variable, value, other,
         rank);
  }

  if (peer.pci_address.empty() != first.pci_address.empty()) {
    fail(ErrorCode::invalid_usage, "rank {} is on a card but rank {} is on the host",
         first.pci_address.empty() ? rank : 0, first.pci_address.empty() ? 0 : rank);
  }
}

void require_own_cards(const std::vector<PeerInfo>& peers, const Bootstrap& bootstrap) {
  std::map<std::pair<int, std::string>, int> users;
  for (int rank = 0; rank < bootstrap.size(); ++rank) {
    const std::string& card = peers[rank].pci_address;
    const int user = users.try_emplace({bootstrap.node_of(rank), card}, rank).first->second;
    if (user == rank) continue;
    fail(ErrorCode::invalid_usage,
         "rank {} and rank {} are both on card {}, but each needs its own", user, rank, card);
  }
}

/// The runtime says nothing of a hidden card, but the driver may. If it does not, the path test
/// will.
std::string obstacle_to_hidden(const PeerInfo& self, const PeerInfo& peer) {
  const Machine& machine = Discovery::here();
  const Part* writer = machine.find_gpu(self.pci_address);
  const Part* reader = machine.find_gpu(peer.pci_address);
  return writer != nullptr && reader != nullptr
             ? peer_access(machine, {writer, reader})[0][1].obstacle
             : "";
}

bool are_bridged(const PeerInfo& self, const PeerInfo& peer) {
  if (hip::find_card(peer.pci_address)) return hip::has_bridge_to(peer.pci_address);
  const Part* own = Discovery::here().find_gpu(self.pci_address);
  const Part* hidden = Discovery::here().find_gpu(peer.pci_address);
  return own != nullptr && hidden != nullptr && own->is_bridged_to(*hidden);
}

}  // namespace

PeerTable::PeerTable(Bootstrap& bootstrap, std::optional<int> card, const Settings& settings)
    : peers_(bootstrap.gather([&] { return describe_self(card, settings); })), settings_(settings) {
  for (std::size_t rank = 1; rank < peers_.size(); ++rank) require_agreement(peers_, rank);
  if (on_cards()) require_own_cards(peers_, bootstrap);

  // All ranks take the same steps from the same start, and so end alike.
  Settings::fields(settings_) = Settings::fields(peers_.front().limits);
  for (const PeerInfo& peer : peers_) settings_.narrow_to(peer.limits);
  if (settings_.p2p_level == P2pLevel::never) {
    settings_.p2p_disabled = true;
    for (PeerInfo& peer : peers_) peer.p2p_disabled = true;
  }
  if (encode(settings_) != encode(settings)) {
    log(LogLevel::info, "rank {} follows the more cautious NCCL_* settings of other ranks",
        bootstrap.rank());
  }

  const bool all_apart = settings.transport && is_network(*settings.transport);
  for (int rank = 0; rank < bootstrap.size(); ++rank) {
    const std::size_t node = node_numbers_.emplace_back(all_apart ? rank : bootstrap.node_of(rank));
    nodes_.resize(std::max(nodes_.size(), node + 1));
    nodes_[node].push_back(rank);
  }
}

bool PeerTable::spans_processes() const {
  return std::ranges::any_of(
      peers_, [&](const PeerInfo& peer) { return peer.process != peers_.front().process; });
}

bool PeerTable::all_mix_graphs() const {
  return std::ranges::all_of(peers_, &PeerInfo::mixes_graphs);
}

int PeerTable::fewest_processors() const {
  return std::ranges::min_element(peers_, {}, &PeerInfo::processors)->processors;
}

bool PeerTable::crowded(int rank) const {
  std::set<int> cpus;
  std::size_t ranks = 0;
  for (const PeerInfo& peer : peers_) {
    if (peer.kernel != peers_[rank].kernel) continue;
    cpus.insert(peer.cpus.begin(), peer.cpus.end());
    ++ranks;
  }
  return cpus.size() < ranks;
}

Topology PeerTable::survey(Bootstrap& bootstrap) const {
  const PeerInfo& self = peers_[bootstrap.rank()];
  const auto obstacle_to = [&](const PeerInfo& peer) -> std::string {
    if (&peer == &self) return "it is the same rank";
    if (!on_cards()) return "the ranks are on the host";
    if (!share_a_node(bootstrap.rank(), static_cast<int>(&peer - peers_.data())))
      return "the cards are in different nodes";
    if (self.p2p_disabled || peer.p2p_disabled) return "NCCL_P2P_DISABLE is 1";
    const auto obstacle = hip::p2p_obstacle(peer.pci_address);
    return obstacle ? *obstacle : obstacle_to_hidden(self, peer);
  };
  Topology topology;
  for (const PeerInfo& peer : peers_) topology.places.push_back(peer.place);
  std::vector<OwnPaths> by_writer = bootstrap.gather([&] {
    OwnPaths paths;
    for (const PeerInfo& peer : peers_) {
      paths.obstacles.push_back(obstacle_to(peer));
      if (paths.obstacles.back().empty() && are_bridged(self, peer))
        paths.bridged.push_back(static_cast<int>(&peer - peers_.data()));
    }
    return paths;
  });
  for (OwnPaths& paths : by_writer) {
    for (const int reader : paths.bridged)
      topology.bridges.emplace(topology.p2p_obstacles.size(), reader);
    topology.p2p_obstacles.push_back(std::move(paths.obstacles));
  }
  return topology;
}

}  // namespace riser
