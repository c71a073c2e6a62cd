// One workgroup's run through one channel of one job.
#pragma once

#include <cstdint>

#include "exec/device/call_record.hpp"
#include "exec/device/group_shared.hpp"
#include "exec/device/ll_mover.hpp"
#include "exec/device/lossless_mover.hpp"
#include "exec/device/lossy_mover.hpp"
#include "exec/device/mover.hpp"
#include "exec/device/work.hpp"

namespace riser::kernel {

class Channel {
 public:
  RISER_DEVICE Channel(const Work& work, std::uint32_t channel, CallRecord& call)
      : work_(work), channel_(channel), call_(call) {}

  /// All threads get the same answer. After false, GroupShared holds a vote.
  RISER_DEVICE bool run() {
    const bool has_run = for_each_step(!ll(), [&](const Chunk& chunk) RISER_INLINE {
      if (is_control_thread()) begin_turn(chunk);
      return ll() ? run_ll(chunk) : run_simple();
    });
    const std::uint32_t crosses_nodes = work_.job.reach != Reach::node;
    return has_run && (ccnuma::uniform(crosses_nodes) == 0 || flush());
  }

  /// Only this channel's chunks, since in place, other channels may still be reading theirs.
  RISER_DEVICE void poison_output() {
    for_each_step(false, [&](const Chunk& chunk) RISER_INLINE {
      const Job& job = work_.job;
      std::byte* target = job.output_at(step_, chunk);
      // In place, this is data that the call only reads, and that survivors still need.
      const bool is_input = step_.input_source == 0 && step_.source_count == 1 &&
                            target == job.input_at(step_, chunk);
      if (step_.writes_output && !is_input) poison_chunk(target, chunk.bytes, thread_);
      return true;
    });
  }

 private:
  [[nodiscard]] RISER_DEVICE bool is_control_thread() const { return thread_ < kControlThreads; }
  [[nodiscard]] RISER_DEVICE bool handles_source() const { return thread_ < kMaxOperands; }
  [[nodiscard]] RISER_DEVICE bool ll() const { return work_.job.protocol == Protocol::ll; }
  [[nodiscard]] RISER_DEVICE ccnuma::WaitLimits limits() const {
    return work_.journal->limits(work_.timeout_ticks);
  }

  [[nodiscard]] RISER_DEVICE std::byte* scratch() const {
    return ll() ? +work_.state->ll_scratch[channel_] : +work_.state->simple_scratch[channel_];
  }

  [[nodiscard]] RISER_DEVICE ccnuma::Turn& turn() const { return group_shared().turns[thread_]; }
  [[nodiscard]] RISER_DEVICE const ccnuma::Turn& source_turn() const {
    return group_shared().turns[thread_ % kMaxOperands];
  }
  [[nodiscard]] RISER_DEVICE bool has_turn() const {
    return is_control_thread() && turn().slot != nullptr;
  }
  [[nodiscard]] RISER_DEVICE ccnuma::LLSlot ll_slot() const {
    return {turn().slot, ccnuma::LLSlot::flag_of(turn())};
  }

  /// After a barrier, since the factor may have come late.
  [[nodiscard]] RISER_DEVICE Move move(std::uint32_t member = 0) const {
    return {group_shared().operands, member, step_, ccnuma::uniform(work_.job.reduction), thread_};
  }

  [[nodiscard]] RISER_DEVICE BoundStep step_at(std::uint32_t index) const {
    if (index == 0) return ccnuma::uniform(work_.opening);
    RISER_MARK(aside);
    return ccnuma::uniform(device::load_constant(work_.steps + work_.job.first_step + index));
  }

  /// A batch is visited once, with the chunk of its first step, which may be empty.
  template <class Visit>
  RISER_DEVICE bool for_each_step(bool batches, Visit visit) {
    const Job& job = work_.job;
    for (iteration_ = 0; iteration_ < job.iterations(); ++iteration_) {
      for (index_ = 0; index_ < job.step_count; index_ += step_.batch) {
        step_ = step_at(index_);
        if (!batches) step_.batch = 1;
        thread_ = ccnuma::thread_in_row();
        const Schedule schedule = ccnuma::uniform(job.schedule);
        const Chunk chunk = schedule.chunk(channel_, iteration_, step_.part, step_.lag);
        const bool idle = step_.batch == 1
                              ? chunk.bytes == 0
                              : schedule.chunk(channel_, iteration_, 0, step_.lag).bytes == 0;
        const std::uint32_t goes_on = idle || visit(chunk);
        RISER_MARK(aside);
        if (ccnuma::uniform(goes_on) == 0) return false;
      }
    }
    return true;
  }

  RISER_DEVICE bool run_simple() {
    RISER_MARK(aside);
    const bool queued = has_turn();
    const bool reads = queued && handles_source();
    if (handles_source()) group_shared().records[thread_] = 0;
    ccnuma::admit(reads);
    if (group_shared().early_vote != 0) return false;

    // These loads travel with the payload and are checked afterwards, so they cost no round trip.
    // Two threads share a tag, since registers are scarce during the transfer.
    const bool checks_tag = is_control_thread() && source_turn().slot != nullptr;
    const std::uint64_t half =
        checks_tag ? ccnuma::read_half_tag(source_turn(), !handles_source()) : 0;
    const std::uint32_t stop = load_stop();
    if (queued) ccnuma::advance(turn());
    if (queued && !reads) ccnuma::write_tag(turn(), call_.tag());
    RISER_NO_UNROLL
    for (std::uint32_t member = 0; member < step_.batch; ++member) {
      std::uint32_t bytes = ccnuma::uniform(group_shared().bytes[member]);
      if (codes()) bytes = move_coded(member, bytes);
      move_chunk(move(member), bytes);
      thread_ = ccnuma::thread_in_row();
    }
    if (codes()) device::detail::lds_barrier();  // The records are counted.
    if (queued && !reads && (work_.job.reach != Reach::node || codes())) write_size();
    if (ccnuma::unhoisted(stop) != 0) vote(group_shared().late_vote, {});
    if (checks_tag && half != (handles_source() ? call_.tag().first : call_.tag().second))
      check_tag(ccnuma::read_tag(source_turn()));

    ccnuma::seal(queued && !reads);
    if (group_shared().late_vote != 0) return false;
    if (queued) ccnuma::end_turn(turn());
    return true;
  }

  [[nodiscard]] RISER_DEVICE bool codes() const {
    const std::uint32_t is_coded = work_.job.codes(step_);
    return ccnuma::uniform(is_coded) != 0;
  }
  [[nodiscard]] RISER_DEVICE Codec codec() const {
    return static_cast<Codec>(ccnuma::uniform(static_cast<std::uint32_t>(work_.job.codec)));
  }

  /// Gives the bytes that are left for a plain pass.
  RISER_DEVICE std::uint32_t move_coded(std::uint32_t member, std::uint32_t bytes) {
    // What the codecs derive from this copy takes no registers from the plain pass.
    const BoundStep step = ccnuma::uniform(step_);
    const Move coded{group_shared().operands, member, step, ccnuma::uniform(work_.job.reduction),
                     thread_};
    if (codec() == Codec::lossless) {
      move_lossless(coded, bytes, group_shared().records[member]);
    } else {
      move_lossy(coded, codec(), bytes);
    }
    thread_ = ccnuma::thread_in_row();
    return ccnuma::uniform(CodedChunk(codec(), work_.job.reduction.type, bytes).rest);
  }

  /// By a target's control thread.
  RISER_DEVICE void write_size() const {
    const std::uint32_t index = thread_ % kMaxOperands;
    const bool is_batch = step_.batch > 1;
    const std::uint32_t plain = group_shared().bytes[index];
    std::uint32_t bytes = plain;
    if (codes() && has_bit(step_.coded_targets, is_batch ? 0 : index)) {
      bytes = CodedChunk(codec(), work_.job.reduction.type, plain)
                  .bytes_with(group_shared().records[is_batch ? index : 0]);
      std::int64_t* saved = work_.ends[end_of(turn())].saved_bytes + channel_;
      device::store(saved, device::load<std::int64_t>(saved) + plain - bytes);
    }
    if (work_.job.reach != Reach::node) ccnuma::write_size(turn(), bytes);
  }

  /// Nothing is sent on before the tags are checked, since a word is public once it is stored.
  RISER_DEVICE bool run_ll(const Chunk& chunk) {
    const bool is_mover = thread_ >= wave_threads();
    LLMover mover(step_, thread_, chunk.bytes);
    std::uint32_t stop = 0;
    if (is_mover) {
      RISER_MARK(movers);
      stop = load_stop();
      mover.begin(work_.job, chunk, scratch());
    }
    device::detail::lds_barrier();
    if (group_shared().early_vote != 0) return false;

    const bool queued = has_turn();
    const bool reads = queued && handles_source();
    if (!mover.has_all()) receive_units(mover);
    if (reads) receive_tag();
    if (ccnuma::unhoisted(stop) != 0) vote(group_shared().late_vote, {});
    device::detail::lds_barrier();
    if (group_shared().late_vote != 0) return false;

    if (queued) ccnuma::advance(turn());
    if (reads) {
      RISER_MARK(aside);
      ccnuma::end_turn(turn());  // Every load has been looked at, so the credit needs no fence.
    }
    if (queued && !reads) ll_slot().put_tag(call_.tag());
    if (is_mover) mover.give(move());
    device::barrier();
    return true;
  }

  /// The moment that its stream is done, a process may end.
  RISER_DEVICE bool flush() {
    RISER_MARK(aside);
    thread_ = ccnuma::thread_in_row();
    device::barrier();  // All have looked at the last step's vote.
    RISER_NO_UNROLL
    for (std::uint32_t index = 0; index < work_.job.step_count; ++index) {
      const BoundStep step = step_at(index);
      if (thread_ >= kMaxOperands || (step.network_targets >> thread_ & 1) == 0) continue;
      const std::uint32_t end = step.targets[thread_];
      const auto outcome = ccnuma::await_flush(endpoint_of(end), limits());
      if (outcome != ccnuma::WaitOutcome::arrived)
        vote(group_shared().late_vote, ThreadFault::of_wait(outcome, end, 0));
    }
    device::barrier();
    const std::uint32_t votes = group_shared().late_vote;
    device::barrier();
    return ccnuma::uniform(votes) == 0;
  }

  static RISER_DEVICE volatile std::uint32_t& hint() { return group_shared().tags_are_late; }

  /// While a peer is late, only the tags are polled, which spares the bus. After a mismatch, the
  /// words that this thread expects may never come.
  RISER_DEVICE void receive_units(LLMover& mover) {
    RISER_MARK(aside);
    const volatile std::uint32_t& late_vote = group_shared().late_vote;
    const auto outcome = ccnuma::poll_until(
        limits(), [&]() RISER_INLINE { return late_vote != 0 || (hint() == 0 && mover.poll()); });
    if (outcome != ccnuma::WaitOutcome::arrived)
      vote(group_shared().late_vote, ThreadFault::of_wait(outcome, mover.missing_end(), 0));
  }

  RISER_DEVICE void receive_tag() {
    RISER_MARK(aside);
    constexpr std::uint32_t kEagerPolls = 16;
    ccnuma::Tag theirs{};
    std::uint32_t polls = 0;
    const auto outcome = ccnuma::poll_until(limits(), [&]() RISER_INLINE {
      if (++polls == kEagerPolls) hint() = 1;
      return ll_slot().load_tag(theirs) == 0;
    });
    hint() = 0;
    if (outcome == ccnuma::WaitOutcome::arrived) return check_tag(theirs);
    vote(group_shared().late_vote, ThreadFault::of_wait(outcome, source_end(), 0));
  }

  /// Once per channel, so that even a replay that never has to wait gives no result after an abort.
  /// The word lies across the bus, so it is read by the wave that is most often idle.
  RISER_DEVICE std::uint32_t load_stop() {
    if (has_loaded_stop_ || !step_.writes_output) return 0;
    has_loaded_stop_ = true;
    const auto* low_word = reinterpret_cast<const std::uint32_t*>(limits().stop);
    return thread_ == group_threads(wave_threads()) - 1 ? device::load_system(low_word) : 0;
  }

  RISER_DEVICE void check_tag(ccnuma::Tag theirs) {
    if (theirs != call_.tag())
      vote(group_shared().late_vote, {FaultKind::mismatch, 0, source_end(), theirs});
  }

  RISER_DEVICE void vote(std::uint32_t& ballot, const ThreadFault& thread_fault) {
    const std::uint32_t index = is_control_thread() ? thread_ : +kControlThreads;
    group_shared().thread_faults[index] = thread_fault;
    ballot = index + 1;
  }

  [[nodiscard]] RISER_DEVICE std::uint32_t source_end() const { return end_of(source_turn()); }
  [[nodiscard]] RISER_DEVICE std::uint32_t end_of(const ccnuma::Turn& taken) const {
    const auto bytes =
        reinterpret_cast<std::uintptr_t>(taken.end) - reinterpret_cast<std::uintptr_t>(work_.ends);
    return static_cast<std::uint32_t>(bytes) / sizeof(EndpointRow);
  }

  /// What one control thread handles. One with no operand gets the caller's buffer.
  struct Assignment {
    std::uint32_t operand;
    BoundStep step;
    Chunk chunk;
  };

  /// Each control thread takes one operand: of the one step, or in a batch, of a step of its own.
  [[nodiscard]] RISER_DEVICE Assignment my_assignment(const Chunk& chunk) const {
    const std::uint32_t index = thread_ % kMaxOperands;
    Assignment mine{kBufferOperand, step_, chunk};
    if (thread_ < step_.source_count) mine.operand = step_.sources[index];
    if (thread_ - kMaxOperands < step_.target_count) mine.operand = step_.targets[index];
    if (index != 0 && index < step_.batch) {
      RISER_MARK(aside);
      const BoundStep* own = work_.steps + work_.job.first_step + index_ + index;
      mine.operand = device::load<std::uint16_t>(handles_source() ? &own->sources : &own->targets);
      mine.step.input_block = device::load<std::uint8_t>(&own->input_block);
      mine.step.output_block = device::load<std::uint8_t>(&own->output_block);
      mine.chunk = work_.job.schedule.chunk(channel_, iteration_,
                                            device::load<std::uint16_t>(&own->part), step_.lag);
    }
    if (mine.chunk.bytes == 0) mine.operand = kBufferOperand;
    return mine;
  }

  /// Waits for the operand's slot, if it has one, and stores its address in GroupShared.
  RISER_DEVICE void begin_turn(const Chunk& first_chunk) {
    RISER_MARK(control_threads);
    const auto [operand, step, chunk] = my_assignment(first_chunk);
    ccnuma::Endpoint* endpoint = is_queue(operand) ? endpoint_of(operand) : nullptr;
    const bool enters = thread_ == 0 && !has_entered_;
    has_entered_ = true;
    const CallRecord::PriorState prior = enters ? call_.lock(channel_) : CallRecord::PriorState{};
    const ccnuma::Endpoint seen = is_queue(operand) ? ccnuma::lock(endpoint) : ccnuma::Endpoint{};

    ccnuma::Turn turn{};
    if ((enters && !call_.enter(channel_, prior)) || ccnuma::is_contended(seen)) {
      RISER_MARK(aside);
      call_.journal().fail_by_overlap();
      vote(group_shared().early_vote, {});
    } else if (is_queue(operand)) {
      const ccnuma::Attempt attempt = await_slot(endpoint, seen);
      turn = attempt.turn;
      if (attempt.outcome != ccnuma::WaitOutcome::arrived)
        vote(group_shared().early_vote,
             ThreadFault::of_wait(attempt.outcome, operand, attempt.late_reader));
    }

    const Job& job = work_.job;
    const bool queued = turn.slot != nullptr;
    std::byte* payload =
        queued && !ll() ? turn.slot + ccnuma::payload_offset(chunk.bytes) : turn.slot;
    const std::uint32_t index = thread_ % kMaxOperands;
    if (handles_source()) {
      group_shared().operands.sources[index] =
          queued ? payload : job.source_at(operand, step, chunk, scratch());
      group_shared().flags.sources[index] = ccnuma::LLSlot::flag_of(turn);
      group_shared().bytes[index] = chunk.bytes;
    } else {
      group_shared().operands.targets[index] =
          queued ? payload : job.target_at(operand, step, chunk, scratch());
      group_shared().flags.targets[index] = ccnuma::LLSlot::flag_of(turn);
    }
    this->turn() = turn;
  }

  [[nodiscard]] RISER_DEVICE ccnuma::Endpoint* endpoint_of(std::uint32_t end) const {
    EndpointRow& row = work_.ends[end];
    ccnuma::Endpoint* endpoint = (ll() ? +row.ll : +row.simple) + channel_;
    if (work_.job.reach == Reach::new_peers) {
      RISER_MARK(aside);
      constexpr ccnuma::Geometry kGeometry = with_room_for_codes(kNetworkCardGeometry);
      ccnuma::bind(endpoint, kGeometry, channel_);
    }
    return endpoint;
  }

  [[nodiscard]] RISER_DEVICE ccnuma::Attempt await_slot(ccnuma::Endpoint* endpoint,
                                                        const ccnuma::Endpoint& seen) const {
    const ccnuma::Geometry geometry{1, kCardSlots, seen.slot_bytes};
    if (!handles_source()) return ccnuma::begin_write(endpoint, seen, geometry, limits());
    const ccnuma::Turn turn = ccnuma::claim_read(endpoint, seen, geometry);
    if (ll()) return {turn};
    RISER_MARK(aside);
    return {turn, ccnuma::await_flag(turn, limits())};
  }

  const Work& work_;
  std::uint32_t channel_;
  CallRecord& call_;
  std::uint64_t iteration_ = 0;
  std::uint32_t index_ = 0;  ///< Of the step.
  BoundStep step_{};
  std::uint32_t thread_ = 0;
  bool has_entered_ = false;
  bool has_loaded_stop_ = false;
};

}  // namespace riser::kernel
