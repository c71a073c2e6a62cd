// `riser status`: see docs/tools.md#riser-status.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "status/report.hpp"

namespace riser::cli {

/// The communicators of these processes, or with none, of all that this user may look into. It
/// asks nothing of them, so it works on frozen ones.
std::vector<JobReport> find_jobs(const std::vector<int>& processes, std::uint32_t calls);

std::string status_as_text(const std::vector<JobReport>& jobs);
std::string status_as_json(const std::vector<JobReport>& jobs);

}  // namespace riser::cli
