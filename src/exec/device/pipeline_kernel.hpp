// The kernels' part in a call that goes by copy engines: a barrier between pipeline steps, and the
// reduction in VRAM. A barrier waits only for the other ranks' earlier pipeline steps.
#pragma once

#include <cstdint>

#include "exec/device/journal_writer.hpp"
#include "exec/device/mover.hpp"
#include "exec/device/partial_units.hpp"
#include "exec/device/pipeline_step.hpp"

namespace riser::kernel {

/// One wave, of which a thread waits for each peer.
class PipelineBarrier {
 public:
  RISER_DEVICE explicit PipelineBarrier(const PipelineStep& pipeline) : pipeline_(pipeline) {}

  RISER_DEVICE void run() const {
    const std::uint32_t thread = device::thread_index();
    if (thread == 0) {
      const auto barriers = device::load<std::uint64_t>(pipeline_.barriers);
      votes().call = pipeline_.phase == Phase::first ? offer() : arrive(barriers);
      device::store(pipeline_.barriers, barriers + 1);
    }
    device::barrier();
    if (votes().call == 0) return;
    if (thread < pipeline_.peer_count)
      votes().answers[thread] = ask(device::load_constant(pipeline_.peers + thread));
    device::barrier();
    if (thread == 0) conclude();
  }

 private:
  /// In rising order of weight.
  enum class Answer : std::uint8_t { joins, declines, timed_out, stopped };

  /// In LDS.
  struct Votes {
    std::uint64_t call;
    Answer answers[kMaxOperands];
  };

  static RISER_DEVICE Votes& votes() { return device::shared<Votes>(); }

  /// In place of a launch, as the owner of the call's first channel from one barrier to the next.
  static constexpr std::uint64_t kCopies = 1;

  [[nodiscard]] RISER_DEVICE JournalWriter journal() const {
    return {pipeline_.journal, pipeline_.broken, OpSequence::collectives()};
  }

  /// Starts the call in the journal. The closing kernel gives it the same number, and finishes it.
  [[nodiscard]] RISER_DEVICE std::uint64_t offer() const {
    if (ccnuma::change_owner(pipeline_.counter, 0, kCopies) != 0) journal().fail_by_overlap();
    const std::uint64_t next = device::detail::load_card(&pipeline_.counter->position) + 1;
    const bool may_run =
        journal().broken() == 0 && device::load_system(&pipeline_.journal->stop) == 0;
    const std::uint64_t call = may_run ? next : 0;
    device::store(pipeline_.call, call);
    if (call == 0) return 0;
    const ccnuma::Tag tag = numbered(pipeline_.job.signature, call);
    journal().sign(tag);
    device::store_system(&pipeline_.progress->call, call);
    device::store_system(&pipeline_.progress->mark, progress_mark(call, pipeline_.number));
    device::release();
    journal().start(tag, call);
    return call;
  }

  /// A kernel waits for the last pipeline step's copies, since nothing could end a stream's wait
  /// for them. It does so even where they run in vain, as they read the caller's input.
  [[nodiscard]] RISER_DEVICE std::uint64_t arrive(std::uint64_t barriers) const {
    const auto call = device::load<std::uint64_t>(pipeline_.call);
    const ccnuma::WaitOutcome outcome = await_copies(barriers);
    if (pipeline_.phase == Phase::last) ccnuma::change_owner(pipeline_.counter, kCopies, 0);
    if (outcome != ccnuma::WaitOutcome::arrived) {
      device::store(pipeline_.call, std::uint64_t{0});
      const bool timed_out = outcome == ccnuma::WaitOutcome::timed_out;
      const std::uint64_t number = device::detail::load_card(&pipeline_.counter->position) + 1;
      journal().fail({timed_out ? FaultKind::stalled_copy : FaultKind::none, 0, 0, {}},
                     numbered(pipeline_.job.signature, number));
      return 0;
    }
    if (call != 0)
      device::store_system(&pipeline_.progress->mark, progress_mark(call, pipeline_.number));
    return call;
  }

  /// It gives up before the peers do, since it knows the cause. After a stop, healthy copies still
  /// get the time to end, since the caller may unmap their source once its stream is done.
  [[nodiscard]] RISER_DEVICE ccnuma::WaitOutcome await_copies(std::uint64_t barriers) const {
    using ccnuma::WaitOutcome;
    const auto are_done = [&]() RISER_INLINE {
      bool all = true;
      for (std::uint32_t index = 0; index < kCopyStreams; ++index) {
        if (device::guard((pipeline_.busy_copy_streams >> index & 1) != 0))
          all &= device::load_system(&pipeline_.progress->copied[index]) == barriers;
      }
      return all;
    };
    const WaitOutcome outcome = ccnuma::poll_until(
        pipeline_.journal->limits(divide_up(pipeline_.timeout_ticks, 2)), are_done);
    constexpr std::uint64_t kHalfASecond = 50'000'000;  // Longer on a slower clock.
    if (outcome == WaitOutcome::stopped &&
        ccnuma::poll_until({pipeline_.has_stalled, nullptr, kHalfASecond}, are_done) !=
            WaitOutcome::arrived)
      device::store_system(pipeline_.has_stalled, std::uint64_t{1});
    return outcome;
  }

  /// A peer that has started the call without an offer runs it by its kernel.
  [[nodiscard]] RISER_DEVICE Answer ask(const PeerFlags& peer) const {
    const std::uint64_t call = votes().call;
    const bool opens = pipeline_.phase == Phase::first;
    const ccnuma::WaitOutcome outcome =
        ccnuma::wait(opens ? &peer.log->started : &peer.progress->mark,
                     opens ? call : progress_mark(call, pipeline_.number),
                     pipeline_.journal->limits(pipeline_.timeout_ticks))
            .outcome;
    if (outcome != ccnuma::WaitOutcome::arrived)
      return outcome == ccnuma::WaitOutcome::stopped ? Answer::stopped : Answer::timed_out;
    device::acquire();
    return !opens || offers_the_same(peer, call) ? Answer::joins : Answer::declines;
  }

  [[nodiscard]] RISER_DEVICE bool offers_the_same(const PeerFlags& peer, std::uint64_t call) const {
    const ccnuma::Tag* record = &peer.log->recent[call % SequenceLog::kRecent];
    const std::uint64_t offered = device::load_system(&peer.progress->call);
    const ccnuma::Tag theirs{device::load_system(&record->first),
                             device::load_system(&record->second)};
    return offered == call && theirs == numbered(pipeline_.job.signature, call);
  }

  RISER_DEVICE void conclude() const {
    std::uint32_t worst = 0;
    for (std::uint32_t i = 1; i < pipeline_.peer_count; ++i) {
      if (votes().answers[i] > votes().answers[worst]) worst = i;
    }
    const Answer answer = votes().answers[worst];
    if (answer != Answer::joins) {
      device::store(pipeline_.call, std::uint64_t{0});
    } else if (pipeline_.phase == Phase::last) {
      device::store(&pipeline_.closing_job->step_count, std::uint16_t{0});
    }
    if (answer < Answer::timed_out) return;
    withdraw();
    const auto end = static_cast<std::uint32_t>(device::load_constant(pipeline_.peers + worst).end);
    journal().fail({answer == Answer::timed_out ? FaultKind::timeout : FaultKind::none, 0, end, {}},
                   numbered(pipeline_.job.signature, votes().call));
  }

  /// The copies that are queued still run, and overwrite staging that a peer may be reading. So
  /// this rank first takes back its mark, which that peer needs in order to succeed.
  RISER_DEVICE void withdraw() const {
    if (device::guard(true))
      device::store_system(&pipeline_.progress->mark,
                           progress_mark(votes().call, pipeline_.number) - 1);
    device::release();
    device::detail::read_back(&pipeline_.progress->mark, nullptr);
  }

  const PipelineStep& pipeline_;
};

/// This workgroup's part of one plan step's chunk. These steps share no bytes, so none waits.
RISER_DEVICE void reduce_pipeline_step(const PipelineStep& pipeline) {
  if (device::load<std::uint64_t>(pipeline.call) == 0) return;
  const Job& job = pipeline.job;
  Reduction reduction = job.reduction;
  if (job.factor != nullptr)
    reduction.factor = load_bytes(job.factor, element_bytes(reduction.type));
  reduction = ccnuma::uniform(reduction);

  const std::uint32_t group = ccnuma::group_in_row();
  const BoundStep step =
      ccnuma::uniform(device::load_constant(pipeline.steps + group / pipeline.groups));
  const StagedChunk staged = staged_of(job.schedule, step, Stage::reduce, pipeline.number);
  const Chunk& chunk = staged.chunk;
  const std::uint32_t share =
      (chunk.bytes / pipeline.groups / kChunkAlignment + 1) * kChunkAlignment;
  const std::uint32_t first = share * (group % pipeline.groups);
  if (first >= chunk.bytes || only_uploads(step, reduction)) return;

  Operands& operands = device::shared<Operands>();
  const std::uint32_t thread = ccnuma::thread_in_row();
  if (thread < step.source_count) {
    const std::uint32_t from = step.sources[thread];
    operands.sources[thread] =
        (is_queue(from) ? pipeline.slot(from, staged) : job.input_at(step, chunk)) + first;
  }
  if (thread < step.target_count) {
    const std::uint32_t to = step.targets[thread];
    operands.targets[thread] =
        (is_queue(to) ? pipeline.slot(to, staged) : job.output_at(step, chunk)) + first;
  }
  device::barrier();
  const std::uint32_t rest = chunk.bytes - first;
  move_chunk({operands, 0, step, reduction, thread}, ccnuma::uniform(rest < share ? rest : share));
}

}  // namespace riser::kernel
