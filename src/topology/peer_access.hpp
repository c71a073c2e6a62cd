#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topology/machine.hpp"

namespace riser {

/// Whether the kernel's PCI core passes peer traffic through this processor's root complex, or
/// nothing if the machine does not tell.
std::optional<bool> root_complex_passes_p2p(const Machine& machine);

/// Whether both hang under one switch or chipset.
bool share_a_switch(const Machine& machine, const Part& first, const Part& second);

struct PeerAccess {
  std::string obstacle;  ///< As in Topology.
  bool assumed = false;  ///< Nothing spoke against it, but no driver spoke for it.
};

/// By writer, then reader: what the runtime said, or else the driver's links, or else the kernel's
/// rule.
std::vector<std::vector<PeerAccess>> peer_access(const Machine& machine,
                                                 const std::vector<const Part*>& cards);

}  // namespace riser
