// How the ranks of one machine find rank 0.
#pragma once

#include <vector>

#include "bootstrap/connection.hpp"
#include "bootstrap/job_id.hpp"

namespace riser {

/// As rank 0, waits for all other ranks. The connections are by rank, and the first is empty.
std::vector<Connection> admit_ranks(const JobId& id, int size, double timeout_seconds);

/// Returns once rank 0 has admitted every rank.
Connection reach_root(const JobId& id, int rank, int size, double timeout_seconds);

}  // namespace riser
