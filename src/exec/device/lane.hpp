// One workgroup's run through one job.
#pragma once

#include <cstdint>

#include "exec/device/mover.hpp"
#include "exec/device/work.hpp"
#include "transports/ccnuma/device_queue.hpp"

namespace riser::kernel {

/// A byte from each attendant, which every thread reads after the next barrier.
struct alignas(16) Votes {
  std::uint8_t raised[kAttendants];

  [[nodiscard]] RISER_DEVICE bool any() const {
    const auto words = __builtin_bit_cast(device::Pack, *this);
    return (words[0] | words[1] | words[2] | words[3]) != 0;
  }
};

/// In LDS. Each part is written and read between different pairs of a step's two barriers.
struct Board {
  Operands operands;
  Votes stalled;
  Votes mismatched;
};

class Lane {
 public:
  RISER_DEVICE Lane(const Work& work, std::uint32_t lane)
      : work_(work), lane_(lane), thread_(device::thread_index()) {}

  RISER_DEVICE void run() {
    if (attends()) begin_call();
    const bool completed = run_steps();
    if (attends()) end_call(completed);
    // A failed step leaves early, while slower threads may still be reading the votes.
    if (!completed) device::barrier();
  }

 private:
  [[nodiscard]] RISER_DEVICE bool attends() const { return thread_ < kAttendants; }
  [[nodiscard]] RISER_DEVICE bool attends_source() const { return thread_ < kMaxOperands; }
  [[nodiscard]] RISER_DEVICE ccnuma::Tag tag() const { return work_.job.tag(state_.calls); }
  [[nodiscard]] RISER_DEVICE AttendantState* state_address() const {
    return work_.attendants + (lane_ * kAttendants + thread_);
  }

  RISER_DEVICE void begin_call() {
    state_ = device::load<AttendantState>(state_address());
    ++state_.calls;
    if (thread_ == 0 && state_.broken == 0) report(&work_.control->progress[lane_].started, tag());
  }

  RISER_DEVICE void end_call(bool completed) {
    if (!completed) state_.broken = 1;
    device::store(state_address(), state_);
    if (thread_ == 0 && state_.broken == 0) {
      device::store_system(&work_.control->progress[lane_].finished_calls,
                           std::uint64_t{state_.calls});
    }
  }

  RISER_DEVICE bool run_steps() {
    const Job& job = work_.job;
    for (std::uint64_t iteration = 0; iteration < job.iterations(); ++iteration) {
      for (std::uint32_t index = 0; index < job.step_count; ++index) {
        const BoundStep step = device::load_constant(work_.steps + job.first_step + index);
        const Chunk chunk = job.schedule.chunk(lane_, iteration, step.part, step.lag);
        if (chunk.bytes != 0 && !run_step(step, chunk)) return false;
      }
    }
    return true;
  }

  RISER_DEVICE bool run_step(const BoundStep& step, const Chunk& chunk) {
    Board& board = device::shared<Board>();
    const std::uint32_t end = my_end(step);
    ccnuma::Turn turn{};
    if (attends()) {
      if (end != kBufferOperand && state_.broken == 0) turn = begin_turn(end);
      post_address(board.operands, step, chunk, turn.slot);
      board.stalled.raised[thread_] =
          state_.broken != 0 || turn.outcome != ccnuma::WaitOutcome::arrived;
    }
    ccnuma::admit();
    if (board.stalled.any()) return false;

    // The tag travels with the payload and is judged afterwards, so it costs no round trip.
    const bool reads = turn.slot != nullptr && attends_source();
    const ccnuma::Tag theirs = reads ? ccnuma::read_tag(turn) : ccnuma::Tag{};
    if (turn.slot != nullptr && !reads) ccnuma::write_tag(turn, tag());
    move_chunk({board.operands, step, work_.job.reduction, thread_}, chunk.bytes);
    const bool differs = reads && theirs != tag();
    if (differs) record_fault(FaultKind::mismatch, end, 0, theirs);
    if (attends()) board.mismatched.raised[thread_] = differs;

    ccnuma::seal();
    if (board.mismatched.any()) return false;
    if (turn.slot != nullptr) ccnuma::end_turn(turn);
    return true;
  }

  /// The queue end that this thread attends to. Without one, it points at the caller's buffer.
  [[nodiscard]] RISER_DEVICE std::uint32_t my_end(const BoundStep& step) const {
    if (thread_ < step.source_count) return step.source(thread_);
    const std::uint32_t target = thread_ - kMaxOperands;
    return target < step.target_count ? step.target(target) : kBufferOperand;
  }

  [[nodiscard]] RISER_DEVICE ccnuma::Turn begin_turn(std::uint32_t end) const {
    ccnuma::Endpoint* endpoint = work_.endpoints + (lane_ * work_.ends_per_lane + end);
    const ccnuma::WaitLimits limits{&work_.control->stop, work_.timeout_ticks};
    constexpr ccnuma::Geometry kGeometry = kCardGeometry;
    const ccnuma::Turn turn = attends_source() ? ccnuma::begin_read(endpoint, kGeometry, limits)
                                               : ccnuma::begin_write(endpoint, kGeometry, limits);
    if (turn.outcome == ccnuma::WaitOutcome::timed_out) {
      record_fault(FaultKind::timeout, end, turn.late_reader, {});
    }
    return turn;
  }

  RISER_DEVICE void post_address(Operands& operands, const BoundStep& step, const Chunk& chunk,
                                 std::byte* slot) const {
    const Job& job = work_.job;
    std::byte* payload = slot != nullptr ? slot + ccnuma::payload_offset(chunk.bytes) : nullptr;
    if (thread_ < step.source_count) {
      operands.sources[thread_] = payload != nullptr ? payload : job.input + chunk.offset;
    } else if (const std::uint32_t target = thread_ - kMaxOperands; target < step.target_count) {
      operands.targets[target] = payload != nullptr ? payload : job.output_at(step, chunk);
    }
  }

  static RISER_DEVICE void report(ccnuma::Tag* record, ccnuma::Tag tag) {
    device::store_system(&record->first, tag.first);
    device::store_system(&record->second, tag.second);
  }

  /// Tells the host, and stops the other lanes.
  RISER_DEVICE void record_fault(FaultKind kind, std::uint64_t end, std::uint64_t reader,
                                 ccnuma::Tag theirs) const {
    Fault* fault = &work_.control->faults[lane_][thread_];
    device::store_system(&fault->end, end);
    device::store_system(&fault->reader, reader);
    report(&fault->mine, tag());
    report(&fault->theirs, theirs);
    device::release();
    device::store_system(&fault->kind, static_cast<std::uint64_t>(kind));
    device::release();
    device::store_system(&work_.control->stop, std::uint64_t{1});
  }

  const Work& work_;
  std::uint32_t lane_;
  std::uint32_t thread_;
  AttendantState state_{};
};

}  // namespace riser::kernel
