#include "exec/program.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.hpp"

namespace riser {
namespace {

/// A queue's ends on this rank. A writer has one for each copy of the queue.
using EndsByQueue = std::map<QueueId, std::vector<std::uint32_t>>;

std::vector<std::uint32_t> bind_operands(const std::vector<Operand>& operands,
                                         const EndsByQueue& ends) {
  std::vector<std::uint32_t> indices;
  for (const Operand& operand : operands) {
    const auto found = operand ? ends.at(*operand) : std::vector{kBufferOperand};
    indices.insert(indices.end(), found.begin(), found.end());
  }
  if (indices.empty() || indices.size() > kMaxOperands) {
    fail(ErrorCode::internal, "a step has {} operands on one side", indices.size());
  }
  return indices;
}

std::uint64_t pack(const std::vector<std::uint32_t>& indices) {
  std::uint64_t packed = 0;
  for (std::size_t i = 0; i < indices.size(); ++i) packed |= std::uint64_t{indices[i]} << 8 * i;
  return packed;
}

BoundStep bind_step(const Step& step, const EndsByQueue& ends) {
  const auto sources = bind_operands(step.sources, ends);
  const auto targets = bind_operands(step.targets, ends);
  const auto input = std::ranges::find(sources, kBufferOperand);
  return {.sources = pack(sources),
          .targets = pack(targets),
          .output_block = static_cast<std::uint16_t>(step.output_block),
          .part = static_cast<std::uint16_t>(step.part),
          .lag = static_cast<std::uint16_t>(step.lag),
          .source_count = static_cast<std::uint8_t>(sources.size()),
          .target_count = static_cast<std::uint8_t>(targets.size()),
          .input_source = static_cast<std::uint8_t>(input != sources.end() ? input - sources.begin()
                                                                           : kMaxOperands),
          .finishes = step.finishes};
}

}  // namespace

Program::Program(int ranks, std::span<const Plan> plans, std::span<const QueueId> queues,
                 std::vector<ccnuma::QueueEnd> ends, ChunkLimits limits)
    : ranks_(ranks), ends_(std::move(ends)), limits_(limits) {
  if (ends_.size() > kBufferOperand) {
    fail(ErrorCode::internal, "a rank has {} queue ends", ends_.size());
  }
  EndsByQueue by_queue;
  for (std::uint32_t end = 0; end < ends_.size(); ++end) {
    by_queue[queues[ends_[end].queue]].push_back(end);
  }
  for (const Plan& plan : plans) {
    routines_.push_back(
        {static_cast<std::uint32_t>(steps_.size()), static_cast<std::uint16_t>(plan.steps.size()),
         static_cast<std::uint16_t>(plan.max_lag()), static_cast<std::uint16_t>(plan.parts)});
    for (const Step& step : plan.steps) steps_.push_back(bind_step(step, by_queue));
  }
}

Job Program::prepare(const Call& call, Algorithm algorithm, std::size_t plan) const {
  const Routine& routine = routines_[plan];
  return {.input = static_cast<const std::byte*>(call.input),
          .output = static_cast<std::byte*>(call.output),
          .schedule = make_schedule(call.block_bytes(), routine.parts, limits_),
          .reduction = make_reduction(call.type, call.op, ranks_),
          .signature = signature_of(call, algorithm),
          .first_step = routine.first_step,
          .step_count = routine.step_count,
          .max_lag = routine.max_lag};
}

std::set<Transport> Program::transports_of(std::size_t plan) const {
  std::set<Transport> transports;
  const auto add = [&](std::uint32_t end) {
    if (end != kBufferOperand) transports.insert(ends_[end].transport);
  };
  const Routine& routine = routines_.at(plan);
  for (const BoundStep& step : std::span(steps_).subspan(routine.first_step, routine.step_count)) {
    for (std::uint32_t i = 0; i < step.source_count; ++i) add(step.source(i));
    for (std::uint32_t i = 0; i < step.target_count; ++i) add(step.target(i));
  }
  return transports;
}

}  // namespace riser
