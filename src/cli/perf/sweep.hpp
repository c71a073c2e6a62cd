#pragma once

#include <cstdint>
#include <cstdio>

#include "bootstrap/job_id.hpp"
#include "cli/perf/options.hpp"

namespace riser::perf {

struct RankIdentity {
  int rank;
  int ranks;
  int local_rank;  ///< Among the ranks on this node. It picks the card.
};

/// One rank's run through every size. Rank 0 reports. Returns the wrong elements of all ranks.
std::uint64_t run_sweep(const Options& options, const JobId& id, const RankIdentity& identity,
                        std::FILE* output);

}  // namespace riser::perf
