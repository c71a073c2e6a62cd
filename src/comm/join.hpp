#pragma once

#include <memory>

#include "bootstrap/bootstrap.hpp"

namespace riser {

class Watchdog;

struct JoinedRank {
  std::shared_ptr<Watchdog> watchdog;
  std::unique_ptr<Bootstrap> bootstrap;
};

/// Returns once all ranks have joined. The watchdog watches over the bootstrap's waits.
JoinedRank join_job(const JobId& id, const JoinRequest& join_request);

}  // namespace riser
