// The doctor's checks. Each adds its findings, and none changes the machine.
#pragma once

#include <string>

#include "cli/doctor/finding.hpp"
#include "topology/machine.hpp"

namespace riser::cli {

/// Gives the machine, as the runtime sees it if there is one that works.
Machine check_runtime(Findings& findings);
/// Riser's kernels and IPC, on each card that the runtime shows.
void check_cards_in_runtime(Findings& findings);

/// /dev/kfd, and the driver's hold on each card.
void check_driver(Findings& findings, const Machine& machine);
/// Loads each card's link while it looks, where the runtime can.
void check_slots(Findings& findings, const Machine& machine);
/// BARs, the kernel's P2P, the IOMMU, ACS and atomics.
void check_board(Findings& findings, const Machine& machine);

/// memlock and RDMA ports.
void check_network(Findings& findings);
void check_variables(Findings& findings);

struct SelfTest {
  Findings findings;
  /// What the path tests showed.
  decltype(Machine::seen_obstacles) obstacles;
};

/// The path tests, and every collective. They run in a child, so that a crash is only a finding,
/// and so must start before this process uses the runtime.
SelfTest run_self_test();

/// The AMD GPUs that are meant for work, whether or not the runtime shows them.
std::vector<const Part*> amd_cards(const Machine& machine);
bool in_virtual_machine();

}  // namespace riser::cli
