#pragma once

#include <cstdint>

#include "bootstrap/job_id.hpp"
#include "perf/options.hpp"

namespace riser::perf {

/// One rank's run through every size. Rank 0 reports. Returns the wrong elements of all ranks.
std::uint64_t run_sweep(const Options& options, const JobId& id, int rank, int ranks);

}  // namespace riser::perf
