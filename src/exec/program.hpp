#pragma once

#include <span>
#include <vector>

#include "exec/call.hpp"
#include "exec/job.hpp"
#include "plan/plan.hpp"
#include "transports/ccnuma/placement.hpp"

namespace riser {

/// A rank's plans, bound to its queue ends. It is made once, and serves messages of every size.
class Program {
 public:
  /// `queues` is the list that the ends' indices refer to.
  Program(int ranks, std::span<const Plan> plans, std::span<const QueueId> queues,
          std::vector<ccnuma::QueueEnd> ends, ChunkLimits limits);

  [[nodiscard]] const std::vector<BoundStep>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<ccnuma::QueueEnd>& ends() const { return ends_; }

  /// For a call that is not empty.
  [[nodiscard]] Job prepare(const Call& call, Algorithm algorithm, std::size_t plan) const;

  /// The transports that a plan uses on this rank.
  [[nodiscard]] std::set<Transport> transports_of(std::size_t plan) const;

 private:
  struct Routine {
    std::uint32_t first_step;
    std::uint16_t step_count;
    std::uint16_t max_lag;
    std::uint16_t parts;
  };

  int ranks_;
  std::vector<ccnuma::QueueEnd> ends_;
  ChunkLimits limits_;
  std::vector<BoundStep> steps_;
  std::vector<Routine> routines_;
};

}  // namespace riser
