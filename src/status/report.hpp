// What `riser status` shows of a job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "status/status_table.hpp"

namespace riser {

struct RankReport {
  struct Recent {
    std::string call;
    bool finished;
  };
  struct Wait {
    std::string in;
    std::vector<int> ranks;  ///< Those that hold it up directly,
    std::string cause;       ///< and those at the end of the chain, in words.
  };

  int rank;
  std::uint64_t pid;
  std::string device;
  std::optional<std::string> node;  ///< Its address, if it is not this one.
  /// absent, joining, running, frozen, failed, left, exited, killed, gone, unreachable or unknown.
  std::string state;
  std::optional<std::string> problem;
  std::vector<Recent> calls;
  std::vector<Wait> waits;
};

struct JobReport {
  std::string name;
  std::optional<std::string> problem;
  std::vector<RankReport> ranks;
};

/// Lists up to `calls` of each rank's collectives, and as many sends and receives with each peer.
JobReport report_on(const StatusTable& table, std::uint32_t calls);

}  // namespace riser
