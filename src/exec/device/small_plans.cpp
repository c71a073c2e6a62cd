#include "exec/device/small_plans.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include "base/format.hpp"
#include "base/names.hpp"

namespace riser {
namespace {

using Steps = std::span<const BoundStep>;

/// Offsets in the output then fit 32 bits.
constexpr std::uint64_t kMaxBlockBytes = std::uint64_t{1} << 27;

/// Reads a plan from its start. Each function takes some steps, if they come next.
class Matcher {
 public:
  Matcher(Steps steps, int ranks, SmallCall& call)
      : rest_(steps), call_(call.arguments), rows_(call.row_of_thread) {
    call_.counts.peers = static_cast<std::uint8_t>(ranks - 1);
    std::ranges::fill(rows_, SmallCall::kNoRow);
    rows_[kCounterThread] = 0;
  }

  bool matches(SmallShape shape) {
    switch (shape) {
      case SmallShape::one_shot:
        return publishes(false) && sums(false) && rest_.empty();
      case SmallShape::two_shot:
        return scatters() && sums(true) && gathers(1, true) && rest_.empty();
      default:
        return publishes(true) && gathers(0, false) && rest_.empty();
    }
  }

 private:
  const BoundStep* next() {
    if (rest_.empty() || rest_.front().input_block != 0) return nullptr;
    const BoundStep* step = &rest_.front();
    rest_ = rest_.subspan(1);
    return step;
  }

  bool assign(std::uint32_t first, std::uint32_t index, std::uint32_t end) {
    if (end + 1 >= SmallCall::kNoRow || index >= call_.counts.peers) return false;
    // Each thread keeps its own position, so a plan that uses an end twice will not do.
    if (std::ranges::count(rows_, end + 1) != 0) return false;
    rows_[first + index] = static_cast<std::uint8_t>(end + 1);
    return true;
  }

  /// All but the output, which comes last.
  bool assign_targets(std::uint32_t hop, const BoundStep& step) {
    call_.counts.copies = step.target_count - (step.writes_output ? 1 : 0);
    for (std::uint32_t i = 0; i < call_.counts.copies; ++i) {
      if (!assign(first_writer_of(hop), i, step.targets[i])) return false;
    }
    return call_.counts.copies > 0;
  }

  static bool passes_input(const BoundStep* step) {
    return step != nullptr && step->source_count == 1 && step->input_source == 0;
  }

  bool publishes(bool keeps) {
    const BoundStep* step = next();
    if (!passes_input(step) || step->writes_output != keeps || step->part != 0) return false;
    call_.counts.own = static_cast<std::uint8_t>(step->output_block);
    return assign_targets(0, *step);
  }

  bool scatters() {
    for (std::uint32_t i = 0; i < call_.counts.peers; ++i) {
      const BoundStep* step = next();
      if (!passes_input(step) || step->target_count != 1 ||
          !assign(first_writer_of(0), i, step->targets[0]))
        return false;
      call_.scattered_pieces |= step->part << 4 * i;
    }
    return true;
  }

  static bool sums_only_inputs(const BoundStep& step) {
    return step.inputs == (1 << step.source_count) - 1;
  }

  /// Ranks' inputs may first be summed in groups, but no deeper.
  bool sums(bool forwards) {
    std::map<std::uint32_t, const BoundStep*> groups;
    const BoundStep* step = next();
    for (; step != nullptr && is_scratch(step->targets[0]); step = next()) {
      if (!sums_only_inputs(*step)) return false;
      groups[step->targets[0]] = step;
    }
    if (step == nullptr || !step->finishes || !step->writes_output || step->output_block != 0 ||
        (groups.empty() && !sums_only_inputs(*step)))
      return false;

    std::vector<std::uint32_t> sources;
    for (std::uint32_t i = 0; i < step->source_count; ++i) {
      if (const auto group = groups.find(step->sources[i]); group != groups.end()) {
        for (std::uint32_t j = 0; j < group->second->source_count; ++j)
          sources.push_back(group->second->sources[j]);
      } else {
        sources.push_back(step->sources[i]);
      }
      if (!groups.empty()) call_.counts.roundings |= 1U << (sources.size() - 1);
    }
    call_.counts.roundings |= 1U << (groups.empty() ? sources.size() - 1 : sources.size());
    const auto own = std::ranges::find(sources, kBufferOperand) - sources.begin();
    if (std::erase(sources, kBufferOperand) != 1 || sources.size() != call_.counts.peers ||
        step->part != (forwards ? own : 0))
      return false;
    call_.counts.own = static_cast<std::uint8_t>(own);
    for (std::uint32_t i = 0; i < call_.counts.peers; ++i) {
      if (!assign(first_reader_of(0), i, sources[i])) return false;
    }
    return forwards ? assign_targets(1, *step) : step->target_count == 1;
  }

  bool gathers(std::uint32_t hop, bool in_parts) {
    for (std::uint32_t i = 0; i < call_.counts.peers; ++i) {
      const BoundStep* step = next();
      if (step == nullptr || step->source_count != 1 || step->target_count != 1 ||
          !step->writes_output || (in_parts ? step->output_block : step->part) != 0 ||
          !assign(first_reader_of(hop), i, step->sources[0]))
        return false;
      call_.gathered_pieces |= (step->part + step->output_block) << 4 * i;
    }
    return true;
  }

  Steps rest_;
  SmallArguments& call_;
  std::span<std::uint8_t> rows_;
};

}  // namespace

SmallPlans::SmallPlans(const Program& program, const KernelModule& kernels, const Work& common) {
  if (program.ranks() < 2 || program.ranks() > kMaxDirectRanks) return;
  for (const Program::StepRange range : program.plain_steps()) {
    for (const SmallShape shape :
         {SmallShape::one_shot, SmallShape::two_shot, SmallShape::all_gather}) {
      SmallCall call{};
      call.arguments.rows = common.ends - 1;
      call.arguments.journal = common.journal;
      call.arguments.broken = &common.state->broken;
      call.arguments.timeout_ticks = common.timeout_ticks;
      const Steps steps = Steps(program.steps()).subspan(range.first, range.count);
      if (Matcher(steps, program.ranks(), call).matches(shape))
        by_first_step_.emplace(range.first, Entry{shape, call});
    }
  }
  for (const DataType type : all_values<DataType>()) {
    const auto load = [&](SmallShape shape, const std::string& name) {
      kernels_[{shape, type}] = kernels.function(("riser_small_" + name).c_str());
    };
    load(SmallShape::all_gather, "all_gather");
    if (!has_weighted_sum(type)) continue;
    load(SmallShape::one_shot, formatted("one_shot_{}", name_of(type)));
    load(SmallShape::two_shot, formatted("two_shot_{}", name_of(type)));
  }
}

std::optional<SmallPlans::Launch> SmallPlans::launch_for(const Job& job) const {
  const Schedule& schedule = job.schedule;
  if (job.protocol != Protocol::ll || job.step_count == 0 || schedule.block_bytes > kMaxBlockBytes)
    return std::nullopt;
  const auto entry = by_first_step_.find(job.first_step);
  if (entry == by_first_step_.end()) return std::nullopt;
  const SmallShape shape = entry->second.shape;
  const auto kernel = kernels_.find({shape, job.reduction.type});
  const Weights weights = Weights::of(job.reduction);
  // The kernel rounds even a group of one, which would lose bits of a scaled input.
  const bool is_plain_sum =
      job.reduction.op == ReduceOp::sum && !weights.divides() &&
      (weights.input == 1 ||
       std::has_single_bit(std::uint32_t{entry->second.call.arguments.counts.roundings}));
  if (kernel == kernels_.end() || (shape != SmallShape::all_gather && !is_plain_sum) ||
      schedule.block_bytes % granule_of(shape) != 0)
    return std::nullopt;

  Launch launch{kernel->second, entry->second.call};
  SmallArguments& call = launch.call.arguments;
  call.input = job.input;
  call.output = job.output;
  call.signature = job.signature;
  call.block_bytes = static_cast<std::uint32_t>(schedule.block_bytes);
  call.chunk_units = schedule.chunk_bytes / ccnuma::kUnitBytes;
  call.channel_stride = schedule.parts * schedule.chunk_bytes;
  call.round_stride = schedule.channels * call.channel_stride;
  call.weight = weights.input;
  // Chunks are rounded up, which may leave the last channels nothing.
  call.counts.channels = static_cast<std::uint8_t>(
      std::min<std::uint64_t>(schedule.channels, divide_up(call.block_bytes, call.channel_stride)));
  return launch;
}

}  // namespace riser
