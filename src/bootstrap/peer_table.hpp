// What the ranks tell each other before they connect. Every choice follows from it alone.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "bootstrap/bootstrap.hpp"
#include "topology/topology.hpp"

namespace riser {

struct PeerInfo {
  std::string process;
  std::string kernel;       ///< Ranks in different network namespaces still share its cores.
  std::string pci_address;  ///< Empty for a host rank.
  Place place;
  std::vector<int> cpus;
  std::map<std::string, std::string> agreed_settings;
  bool p2p_disabled = false;
  bool mixes_graphs = false;
  int processors = 0;  ///< Of its card.
  bool reorders_in_hdp = false;
  Settings limits = {};  ///< Only its fields().

  static auto fields(auto& self) {
    return std::tie(self.process, self.kernel, self.pci_address, self.place, self.cpus,
                    self.agreed_settings, self.limits, self.p2p_disabled, self.mixes_graphs,
                    self.processors, self.reorders_in_hdp);
  }
};

class PeerTable {
 public:
  /// Collective. It fails on every rank if the ranks cannot form one communicator.
  PeerTable(Bootstrap& bootstrap, std::optional<int> card, const Settings& settings);

  /// This rank's, narrowed to what all ranks allow.
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const PeerInfo& operator[](int rank) const { return peers_.at(rank); }
  [[nodiscard]] bool on_cards() const { return !peers_.front().pci_address.empty(); }
  [[nodiscard]] bool spans_processes() const;
  [[nodiscard]] bool all_mix_graphs() const;
  [[nodiscard]] int fewest_processors() const;
  /// Whether the ranks on this one's kernel outnumber the cores that they may run on.
  [[nodiscard]] bool crowded(int rank) const;

  /// The ranks that share memory, in rank order. Each rank is alone if RISER_TRANSPORT puts every
  /// pair on the network.
  [[nodiscard]] const std::vector<std::vector<int>>& nodes() const { return nodes_; }
  [[nodiscard]] const std::vector<int>& node_of(int rank) const {
    return nodes_[node_numbers_.at(rank)];
  }
  [[nodiscard]] bool share_a_node(int rank, int other) const {
    return node_numbers_.at(rank) == node_numbers_.at(other);
  }

  /// Collective. The places, and what each rank's runtime says of its peers.
  [[nodiscard]] Topology survey(Bootstrap& bootstrap) const;

 private:
  std::vector<PeerInfo> peers_;
  Settings settings_;
  std::vector<int> node_numbers_;  ///< By rank.
  std::vector<std::vector<int>> nodes_;
};

}  // namespace riser
