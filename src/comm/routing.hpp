// From the machine's facts to what plans need, in a communicator or in `riser topo`.
#pragma once

#include <optional>
#include <string>

#include "bootstrap/bootstrap.hpp"
#include "bootstrap/peer_table.hpp"
#include "collectives/algorithm.hpp"
#include "topology/freeze.hpp"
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
/// Real cards do, and virtual ones on a rig with modelled speeds. Others are never calibrated.
bool cards_keep_time();

/// Keeps every pair of these ranks that could use p2p from it.
void rule_out_p2p(Topology& topology, const std::vector<int>& ranks, const std::string& reason);
inline constexpr const char* kHostIsFaster = "the calibration found host memory faster than p2p";

/// Collective. Rules out p2p in each node that once went down while it was tested.
void avoid_freezes(Bootstrap& bootstrap, const PeerTable& peer_table, Topology& topology);
/// For the time in which this rank's node tries p2p. The node's first rank holds it.
std::optional<FreezeMark> mark_for_freezes(int rank, const PeerTable& peer_table,
                                           const Topology& topology, FreezeMark::When when);

/// Collective. What a tuning profile must have been measured on, by rank.
Hardware gather_hardware(Bootstrap& bootstrap, const PeerTable& peer_table,
                         const Topology& topology, const Settings& settings);

/// For NCCL_TOPO_DUMP_FILE, on rank 0. A failure is only a warning.
void dump_topology(const std::string& file, const PeerTable& peer_table, const Topology& topology);

}  // namespace riser
