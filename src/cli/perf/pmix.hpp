// The PMIx connection that Open MPI's launcher gives to every process, bound at run time.
#pragma once

#include <optional>

#include "bootstrap/job_id.hpp"

namespace riser::perf {

/// A new id from rank 0. All processes of the job must ask. Nothing if this process has no such
/// connection, or this node no libpmix.
std::optional<JobId> id_through_pmix();

}  // namespace riser::perf
