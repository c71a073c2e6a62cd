// A program's steps as a CPU runs them: with the operands sorted by kind beforehand, since decoding
// them would be much of a small call's time.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "exec/host/store_chooser.hpp"
#include "exec/program.hpp"
#include "transports/ccnuma/host_queue.hpp"
#include "transports/ccnuma/window_header.hpp"

namespace riser {

struct HostEnd {
  ccnuma::HostQueue queue;
  std::vector<ccnuma::WindowHeader> peers;  ///< None for a network queue.
  std::uint32_t index;                      ///< Among the program's ends.
  bool unflushed = false;                   ///< It may hold a message for the network, or a loan.
  bool bypassed = false;                    ///< The current job's block does not pass through it.
  StoreChooser stores{};

  [[nodiscard]] bool is_network() const { return peers.empty(); }
  void notify() const {
    for (const ccnuma::WindowHeader& peer : peers) peer.doorbell().ring();
  }
};

struct HostOperand {
  HostEnd* end;  ///< Null unless it is a queue.
  std::uint32_t operand;
  std::uint32_t place;  ///< Among the step's sources or targets.
};

/// How many operands of each kind a step has, for the commonest steps.
enum class StepForm : std::uint8_t { send, send_and_keep, keep, receive, receive_and_reduce, any };

template <StepForm Form>
struct StepOperands {
  static constexpr std::size_t kAny = std::dynamic_extent;
  /// In the order of the forms, and of the members.
  static constexpr auto kCounts = std::array<std::array<std::size_t, 4>, 6>{
      {{0, 1, 1, 0},
       {0, 1, 1, 1},
       {0, 1, 0, 1},
       {1, 0, 0, 1},
       {1, 1, 0, 1},
       {kAny, kAny, kAny, kAny}}}[static_cast<std::size_t>(Form)];

  std::span<const HostOperand, kCounts[0]> queue_sources;
  std::span<const HostOperand, kCounts[1]> own_sources;
  std::span<const HostOperand, kCounts[2]> queue_targets;
  std::span<const HostOperand, kCounts[3]> own_targets;
};

struct HostStep : BoundStep, StepOperands<StepForm::any> {
  StepForm form = StepForm::any;

  [[nodiscard]] bool receives() const { return !queue_sources.empty(); }

  /// With counts that the compiler knows, and so needs no loops for.
  template <StepForm Form>
  [[nodiscard]] StepOperands<Form> operands() const {
    using Fixed = StepOperands<Form>;
    return {
        decltype(Fixed::queue_sources)(queue_sources), decltype(Fixed::own_sources)(own_sources),
        decltype(Fixed::queue_targets)(queue_targets), decltype(Fixed::own_targets)(own_targets)};
  }

  template <StepForm... Forms>
  void find_form() {
    const std::array counts{queue_sources.size(), own_sources.size(), queue_targets.size(),
                            own_targets.size()};
    ((form = counts == StepOperands<Forms>::kCounts ? Forms : form), ...);
  }
};

class HostSteps {
 public:
  HostSteps(const Program& program, std::span<HostEnd> ends) {
    const std::vector<BoundStep>& steps = program.steps();
    std::size_t operands = 0;
    for (const BoundStep& step : steps) operands += step.source_count + step.target_count;
    operands_.reserve(operands);
    const auto pick = [&](const OperandList& list, std::uint32_t count, bool queues) {
      const std::size_t first = operands_.size();
      for (std::uint32_t place = 0; place < count; ++place) {
        if (is_queue(list[place]) == queues)
          operands_.push_back({queues ? &ends[list[place]] : nullptr, list[place], place});
      }
      return std::span(operands_).subspan(first);
    };
    for (const BoundStep& step : steps) {
      steps_.push_back({step,
                        {pick(step.sources, step.source_count, true),
                         pick(step.sources, step.source_count, false),
                         pick(step.targets, step.target_count, true),
                         pick(step.targets, step.target_count, false)}});
      using enum StepForm;
      steps_.back().find_form<send, send_and_keep, keep, receive, receive_and_reduce>();
    }
    for (const HostStep& step : steps_) by_lag_.push_back(&step);
    for (const auto [first, count] : program.plain_steps()) {
      std::ranges::sort(std::span(by_lag_).subspan(first, count), {},
                        [](const HostStep* step) { return std::pair(step->lag, step); });
    }
  }
  HostSteps(const HostSteps&) = delete;
  HostSteps& operator=(const HostSteps&) = delete;

  [[nodiscard]] std::span<const HostStep> of(const Job& job) const {
    return std::span(steps_).subspan(job.first_step, job.step_count);
  }
  /// In the order in which they run, if the job has one round and no bias.
  [[nodiscard]] std::span<const HostStep* const> by_lag(const Job& job) const {
    return std::span(by_lag_).subspan(job.first_step, job.step_count);
  }

 private:
  std::vector<HostOperand> operands_;
  std::vector<HostStep> steps_;
  std::vector<const HostStep*> by_lag_;
};

}  // namespace riser
