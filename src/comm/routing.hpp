// From the machine's facts to what plans need, in a communicator or in `riser topo`.
#pragma once

#include <optional>
#include <string>

#include "bootstrap/bootstrap.hpp"
#include "bootstrap/peer_table.hpp"
#include "collectives/algorithm.hpp"
#include "topology/profile.hpp"
#include "topology/topology.hpp"

namespace riser {

/// The ring in its best order, with each rank's site in the machine.
Ring ring_of(const Topology& topology);
/// The same within each node, and the nodes one after another.
Ring ring_of(const Topology& topology, const std::vector<std::vector<int>>& nodes);

/// The ranks that `writer` reaches by p2p.
std::vector<int> p2p_readers(const Topology& topology, int writer,
                             std::optional<TransportKind> forced);

/// Whether the process's HIP runtime is the virtual cards'.
bool cards_are_virtual();

/// Collective. What a tuning profile must have been measured on, by rank.
Hardware gather_hardware(Bootstrap& bootstrap, const PeerTable& peer_table,
                         const Topology& topology, const Settings& settings);

/// Collective. Every rank gets the choices in rank 0's profile, which are none if it has none, or
/// if that was measured with more than `p2p_pairs`.
Profile agree_on_profile(Bootstrap& bootstrap, const Hardware& hardware, int p2p_pairs);

/// For NCCL_TOPO_DUMP_FILE, on rank 0. A failure is only a warning.
void dump_topology(const std::string& file, const PeerTable& peer_table, const Topology& topology);

}  // namespace riser
