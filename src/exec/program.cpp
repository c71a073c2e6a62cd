#include "exec/program.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "base/shared_words.hpp"
#include "collectives/shape.hpp"
#include "transports/ccnuma/net_buffer_format.hpp"

namespace riser {
namespace {

static_assert(kMaxDirectRanks <= kMaxOperands && kScratchChunks <= kScratchOperands);

/// A coded chunk has a header of at least 64 B, which must cost less than 2%.
constexpr std::uint32_t kLeastLosslessChunk = 4 << 10;

using Indices = std::vector<std::uint32_t>;

/// One side of a step.
struct Side {
  Indices indices;
  std::uint8_t network = 0;
  std::uint8_t coded = 0;
};

class OperandBinder {
 public:
  OperandBinder(std::span<const QueueId> queues, std::span<const ccnuma::QueueEnd> ends,
                CodedOperands coded)
      : ends_(ends), coded_(coded) {
    for (std::uint32_t end = 0; end < ends.size(); ++end)
      by_queue_[queues[ends[end].queue]].push_back(end);
  }

  [[nodiscard]] Side bind(const std::vector<Operand>& operands, unsigned lossy) const {
    Side side;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const Operand& operand = operands[i];
      const auto scratch = operand.scratch_index();
      const bool may_be_coded =
          coded_.only_lossy ? (lossy >> i & 1) != 0 : static_cast<bool>(operand);
      for (const std::uint32_t index :
           operand ? by_queue_.at(*operand)
                   : Indices{scratch ? kScratchOperand + *scratch : kBufferOperand}) {
        const bool crosses = operand && is_network(ends_[index].transport);
        if (crosses) side.network |= 1U << side.indices.size();
        if (may_be_coded && (crosses || !coded_.only_network))
          side.coded |= 1U << side.indices.size();
        side.indices.push_back(index);
      }
    }
    if (side.indices.empty() || side.indices.size() > kMaxOperands)
      fail(ErrorCode::internal, "a step has {} operands on one side", side.indices.size());
    return side;
  }

 private:
  std::span<const ccnuma::QueueEnd> ends_;
  CodedOperands coded_;
  /// A queue's ends on this rank. A writer has one for each copy of the queue.
  std::map<QueueId, Indices> by_queue_;
};

OperandList pack(const Indices& indices) {
  OperandList list{};
  for (std::uint32_t i = 0; i < indices.size(); ++i) list.set_once(i, indices[i]);
  return list;
}

BoundStep bind_step(const Step& step, const Side& from, const Side& to, bool finishes) {
  const Indices& sources = from.indices;
  const Indices& targets = to.indices;
  const auto input = std::ranges::find(sources, kBufferOperand);
  const unsigned inputs =
      step.peer_inputs | (input == sources.end() ? 0 : 1U << (input - sources.begin()));
  return {.sources = pack(sources),
          .targets = pack(targets),
          .input_block = static_cast<std::uint8_t>(step.input_block),
          .output_block = static_cast<std::uint8_t>(step.output_block),
          .part = static_cast<std::uint16_t>(step.part),
          .lag = static_cast<std::uint16_t>(step.lag),
          .source_count = static_cast<std::uint8_t>(sources.size()),
          .target_count = static_cast<std::uint8_t>(targets.size()),
          .input_source = static_cast<std::uint8_t>(input != sources.end() ? input - sources.begin()
                                                                           : kMaxOperands),
          .finishes = finishes,
          .writes_output = std::ranges::count(targets, kBufferOperand) != 0,
          .batch = 1,
          .inputs = static_cast<std::uint8_t>(inputs),
          .network_targets = to.network,
          .coded_sources = from.coded,
          .coded_targets = to.coded};
}

bool may_share_a_batch(const BoundStep& first, const BoundStep& next) {
  const auto kind = [](const BoundStep& step) {
    return std::tie(step.source_count, step.target_count, step.lag, step.input_source,
                    step.finishes, step.writes_output, step.coded_sources, step.coded_targets);
  };
  return first.source_count == 1 && first.target_count == 1 && first.batch < kMaxOperands &&
         kind(first) == kind(next);
}

/// With a bias, a result reaches the output by way of scratch memory and one more step. So peers
/// get it without the bias, and the bias may be the output itself.
std::vector<BoundStep> bind_plan(const Plan& plan, const OperandBinder& binder, bool biased) {
  std::vector<BoundStep> steps;
  std::size_t batch = 0;
  for (const Step& step : plan.steps) {
    Side targets = binder.bind(step.targets, step.lossy_targets);
    const auto output = std::ranges::find(targets.indices, kBufferOperand);
    const bool detours = biased && output != targets.indices.end();
    if (detours) *output = kScratchOperand;
    steps.push_back(
        bind_step(step, binder.bind(step.sources, step.lossy_sources), targets, step.finishes));
    if (step.joins_previous && !detours && batch + 1 < steps.size() &&
        may_share_a_batch(steps[batch], steps.back())) {
      ++steps[batch].batch;
    } else {
      batch = steps.size() - 1;
    }
    if (!detours) continue;
    steps.push_back(bind_step(step, {{kScratchOperand, kBiasOperand}}, {{kBufferOperand}}, false));
    steps.back().inputs = 0;
  }
  return steps;
}

}  // namespace

Reduction make_reduction(DataType type, ReduceOp op, int ranks, std::uint64_t factor) {
  Reduction reduction{factor, 1, static_cast<std::uint16_t>(ranks), type, op};
  if (!reduction.rescales()) return reduction;
  visit_type(type, [&]<class T>(T) {
    if constexpr (!std::is_integral_v<T>) {
      reduction.op = ReduceOp::avg;
      if (op != ReduceOp::avg) return;
      const float scale = 1.0F / static_cast<float>(std::bit_ceil(reduction.ranks));
      const auto element = Element<T>::narrow(scale);
      std::memcpy(&reduction.factor, &element, sizeof element);
      reduction.divisor = scale * static_cast<float>(ranks);
    }
  });
  return reduction;
}

Reduction as_weighted_sum(Reduction reduction) {
  const unsigned ranks = reduction.op == ReduceOp::avg ? reduction.ranks : 1;
  const double rest = static_cast<double>(std::bit_ceil(ranks)) / ranks;
  auto high = static_cast<float>(rest);
  if (high > rest) high = std::nextafter(high, 0.0F);
  Weights{1.0F / static_cast<float>(std::bit_ceil(ranks)), static_cast<float>(rest - high), high}
      .store_in(reduction);
  reduction.op = ReduceOp::sum;
  return reduction;
}

Program::Program(int ranks, std::span<const Plan> plans, std::span<const QueueId> queues,
                 std::vector<ccnuma::QueueEnd> ends, CodedOperands coded)
    : ranks_(ranks), ends_(std::move(ends)) {
  if (!is_queue(ends_.size())) fail(ErrorCode::internal, "a rank has {} queue ends", ends_.size());
  const OperandBinder binder(queues, ends_, coded);
  for (const Plan& plan : plans) {
    plans_.push_back({add_steps(bind_plan(plan, binder, false)),
                      plan.takes_bias ? add_steps(bind_plan(plan, binder, true)) : StepRange{},
                      static_cast<std::uint16_t>(plan.max_lag()),
                      static_cast<std::uint16_t>(plan.parts), plan.marks_inputs});
    plans_.back().reach = reach_of(plans_.size() - 1);
  }
}

Program::StepRange Program::add_steps(const std::vector<BoundStep>& steps) {
  const StepRange range{static_cast<std::uint32_t>(steps_.size()),
                        static_cast<std::uint16_t>(steps.size())};
  steps_.insert(steps_.end(), steps.begin(), steps.end());
  return range;
}

std::vector<Program::StepRange> Program::plain_steps() const {
  std::vector<StepRange> ranges(plans_.size());
  std::ranges::transform(plans_, ranges.begin(), &BoundPlan::plain);
  return ranges;
}

Job Program::prepare(const Call& call, const Method& method) const {
  const BoundPlan& bound = plans_[method.plan];
  const StepRange steps = call.bias != nullptr ? bound.biased : bound.plain;
  const ReduceOp op = call.factor ? kPreMulSum : call.op;
  const Factor factor = call.factor.value_or(Factor{});
  const bool message = is_message(call.collective);
  const Signature signature{call.count,
                            message ? Collective::send : call.collective,
                            method.algorithm,
                            call.type,
                            op,
                            static_cast<std::uint16_t>(message ? 0 : call.root),
                            0,
                            0,
                            call.intent};
  const bool empty = call.count == 0;
  const Reduction reduction = make_reduction(call.type, op, ranks_, factor.bits);
  const bool weighs = method.on_card && has_weighted_sum(call.type) &&
                      (op == ReduceOp::sum || (op == ReduceOp::avg && bound.marks_inputs));
  const Schedule schedule =
      empty ? Schedule{} : make_schedule(call.block_bytes(), bound.parts, method.limits);
  const bool codes = is_lossy(method.codec) || schedule.chunk_bytes >= kLeastLosslessChunk;
  return {.input = static_cast<const std::byte*>(call.input),
          .output = static_cast<std::byte*>(call.output),
          .bias = static_cast<const std::byte*>(call.bias),
          .factor = static_cast<const std::byte*>(factor.address),
          .schedule = schedule,
          .reduction = weighs ? as_weighted_sum(reduction) : reduction,
          .signature = signature.pack(),
          .first_step = steps.first,
          .step_count = empty ? std::uint16_t{0} : steps.count,
          .max_lag = bound.max_lag,
          .sequence = call.sequence(),
          .protocol = method.protocol,
          .reach = empty ? Reach::node : bound.reach,
          .codec = codes ? method.codec : Codec::none};
}

std::uint64_t Program::plain_bytes_sent(const Job& job) const {
  std::uint64_t bytes = 0;
  for (const BoundStep& step : std::span(steps_).subspan(job.first_step, job.step_count)) {
    std::uint64_t queues = 0;
    for (std::uint32_t i = 0; i < step.target_count; ++i)
      queues += is_queue(step.targets[i]) ? 1 : 0;
    for (std::uint64_t round = 0; round < job.schedule.rounds; ++round) {
      for (std::uint32_t channel = 0; channel < job.schedule.channels; ++channel)
        bytes += queues * job.schedule.chunk(channel, round, step.part, 0).bytes;
    }
  }
  return bytes;
}

std::set<std::uint32_t> Program::ends_of(std::size_t plan) const {
  std::set<std::uint32_t> ends;
  const StepRange range = plans_.at(plan).plain;
  for (const BoundStep& step : std::span(steps_).subspan(range.first, range.count)) {
    for (std::uint32_t i = 0; i < step.source_count; ++i) ends.insert(step.sources[i]);
    for (std::uint32_t i = 0; i < step.target_count; ++i) ends.insert(step.targets[i]);
  }
  std::erase_if(ends, std::not_fn(is_queue));
  return ends;
}

Reach Program::reach_of(std::size_t plan) const {
  Reach reach = Reach::node;
  for (const std::uint32_t end : ends_of(plan)) {
    if (ends_[end].channels.front().grant != nullptr) return Reach::new_peers;
    if (is_network(ends_[end].transport)) reach = Reach::network;
  }
  return reach;
}

std::optional<Finding> Program::fault_in(Journal& journal) const {
  Fault& fault = journal.fault;
  const auto kind = static_cast<FaultKind>(observe(fault.kind));
  if (kind == FaultKind::none) return std::nullopt;
  const bool hung_up = kind == FaultKind::mismatch && fault.theirs == ccnuma::kHungUp;
  const bool is_local = kind == FaultKind::overlap || kind == FaultKind::stalled_copy;
  return Finding{hung_up ? FaultKind::hung_up : kind,
                 {static_cast<std::uint32_t>(fault.sequence)},
                 is_local ? -1 : ends_.at(fault.end).peers.at(fault.reader),
                 fault.mine,
                 fault.theirs};
}

}  // namespace riser
