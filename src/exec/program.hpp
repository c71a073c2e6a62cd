#pragma once

#include <set>
#include <span>
#include <vector>

#include "collectives/plan.hpp"
#include "exec/job.hpp"
#include "status/finding.hpp"
#include "transports/ccnuma/placement.hpp"

namespace riser {

/// `factor` is for a premultiplied sum.
Reduction make_reduction(DataType type, ReduceOp op, int ranks, std::uint64_t factor = 0);

/// For a sum or average of a type that has_weighted_sum().
Reduction as_weighted_sum(Reduction reduction);

/// The operands that a communicator's codec applies to.
struct CodedOperands {
  bool only_lossy = false;  ///< Those that the plans mark, and else all queues.
  bool only_network = false;
};

/// A rank's plans, bound to its queue ends. It is made once, and serves messages of every size.
class Program {
 public:
  /// How to run a call.
  struct Method {
    Algorithm algorithm;
    Protocol protocol;
    std::size_t plan;
    ChunkLimits limits;
    bool on_card = false;
    Codec codec = Codec::none;
  };

  struct StepRange {
    std::uint32_t first;
    std::uint16_t count;
  };

  /// `queues` is the list that the ends' indices refer to.
  Program(int ranks, std::span<const Plan> plans, std::span<const QueueId> queues,
          std::vector<ccnuma::QueueEnd> ends, CodedOperands coded = {});

  [[nodiscard]] int ranks() const { return ranks_; }
  [[nodiscard]] const std::vector<BoundStep>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<ccnuma::QueueEnd>& ends() const { return ends_; }

  /// Of each plan, for a call without a bias.
  [[nodiscard]] std::vector<StepRange> plain_steps() const;

  /// The job of an empty call has no steps, and only takes its number.
  [[nodiscard]] Job prepare(const Call& call, const Method& method) const;

  /// The payload that the job would write to queues, if it had no codec.
  [[nodiscard]] std::uint64_t plain_bytes_sent(const Job& job) const;

  /// The indices of the ends that a plan uses.
  [[nodiscard]] std::set<std::uint32_t> ends_of(std::size_t plan) const;

  /// The first fault in this rank's journal. Any thread may ask.
  [[nodiscard]] std::optional<Finding> fault_in(Journal& journal) const;

 private:
  struct BoundPlan {
    StepRange plain;
    StepRange biased;
    std::uint16_t max_lag;
    std::uint16_t parts;
    bool marks_inputs;
    Reach reach = Reach::node;
  };

  StepRange add_steps(const std::vector<BoundStep>& steps);
  [[nodiscard]] Reach reach_of(std::size_t plan) const;

  int ranks_;
  std::vector<ccnuma::QueueEnd> ends_;
  std::vector<BoundStep> steps_;
  std::vector<BoundPlan> plans_;
};

}  // namespace riser
