// This machine, with what the HIP runtime adds to the system's picture.
#pragma once

#include <string>

#include "base/settings.hpp"
#include "topology/machine.hpp"

namespace riser::cli {

inline constexpr const char* kHiddenByRuntime = "the HIP runtime does not show it";

/// Where the runtime shows cards, they are the machine's, and it says which may reach which.
Machine survey_machine();

/// Whether RISER_TRANSPORT sends even the ranks of one machine over the network.
bool forces_network(const Settings& settings);

/// As in "1002:744c".
std::string pci_id(const Part& part);

}  // namespace riser::cli
