// Times transports and algorithms on a communicator's own ranks, and chooses among them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "comm/comm.hpp"

namespace riser {

struct Effort {
  std::vector<Collective> collectives;
  std::uint64_t first_bytes;  ///< Of the larger buffer. Each size is four times the last.
  std::uint64_t max_bytes;
  double round_seconds;
  double budget_seconds;

  /// What a communicator's start can afford.
  static Effort quick();
  static Effort thorough(std::uint64_t max_bytes);
};

/// Told the share of the work that is done, and what comes next.
using ProgressReport = std::function<void(double share, const std::string& next)>;

/// Collective. Why a stage failed on any rank. Only a rank that has gone makes this throw.
std::optional<std::string> first_failure(Comm& comm, const std::function<void()>& stage);

/// Collective. `comm` need only have joined, and know its hardware. All ranks get the same profile,
/// which keeps within the settings and has no paths.
Profile calibrate(Comm& comm, const Settings& settings, const Effort& effort, const Origin& origin,
                  const ProgressReport& progress = {});

}  // namespace riser
