// Where riser-perf's processes come from.
#pragma once

#include <functional>
#include <optional>

#include "bootstrap/job_id.hpp"

namespace riser::perf {

struct Process {
  JobId id;
  int index;
  int count;
  int local_index;  ///< Among the job's processes on this node.
  int local_count;  ///< They are this many at most.
};

/// This process's part in a job of Open MPI, torchrun or Slurm, if one started it.
std::optional<Process> process_from_launcher();

/// Runs `body` in new processes and returns the first status that is not zero, having ended the
/// rest. The caller must not have started the HIP runtime, which does not survive a fork.
int run_processes(int count, const std::function<int(const Process&)>& body);

/// Counts the usable cards in a process of its own, for the same reason.
int count_cards_forked();

}  // namespace riser::perf
