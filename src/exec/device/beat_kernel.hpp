// The kernels' part in a call that goes by copy engines: meeting the other ranks between beats, and
// reducing in VRAM. A meeting waits only for the others' earlier beats.
#pragma once

#include <cstdint>

#include "exec/device/beat.hpp"
#include "exec/device/journal_writer.hpp"
#include "exec/device/mover.hpp"
#include "exec/device/partial_units.hpp"

namespace riser::kernel {

/// One wave, of which a thread waits for each partner.
class Meeting {
 public:
  RISER_DEVICE explicit Meeting(const Beat& beat) : beat_(beat) {}

  RISER_DEVICE void run() const {
    const std::uint32_t thread = device::thread_index();
    if (thread == 0) {
      const auto meetings = device::load<std::uint64_t>(beat_.meetings);
      tally().call = beat_.occasion == Occasion::first ? offer() : arrive(meetings);
      device::store(beat_.meetings, meetings + 1);
    }
    device::barrier();
    if (tally().call == 0) return;
    if (thread < beat_.partner_count)
      tally().answers[thread] = ask(device::load_constant(beat_.partners + thread));
    device::barrier();
    if (thread == 0) conclude();
  }

 private:
  /// In rising order of weight.
  enum class Answer : std::uint8_t { joins, declines, timed_out, stopped };

  /// In LDS.
  struct Tally {
    std::uint64_t call;
    Answer answers[kMaxOperands];
  };

  static RISER_DEVICE Tally& tally() { return device::shared<Tally>(); }

  /// In place of a launch, as the owner of the call's first lane from one meeting to the next.
  static constexpr std::uint64_t kCopies = 1;

  [[nodiscard]] RISER_DEVICE JournalWriter journal() const {
    return {beat_.journal, beat_.broken, Channel::collectives()};
  }

  /// Starts the call in the journal. The closing kernel gives it the same number, and finishes it.
  [[nodiscard]] RISER_DEVICE std::uint64_t offer() const {
    if (ccnuma::change_owner(beat_.counter, 0, kCopies) != 0) journal().fail_by_overlap();
    const std::uint64_t next = device::detail::load_card(&beat_.counter->position) + 1;
    const bool may_run = journal().broken() == 0 && device::load_system(&beat_.journal->stop) == 0;
    const std::uint64_t call = may_run ? next : 0;
    device::store(beat_.call, call);
    if (call == 0) return 0;
    const ccnuma::Tag tag = numbered(beat_.job.signature, call);
    journal().sign(tag);
    device::store_system(&beat_.pledge->call, call);
    device::store_system(&beat_.pledge->mark, beat_mark(call, beat_.number));
    device::release();
    journal().start(tag, call);
    return call;
  }

  /// A kernel waits for the last beat's copies, since nothing could end a stream's wait for them.
  /// It does so even where they run in vain, as they read the caller's input.
  [[nodiscard]] RISER_DEVICE std::uint64_t arrive(std::uint64_t meetings) const {
    const auto call = device::load<std::uint64_t>(beat_.call);
    const ccnuma::WaitOutcome outcome = await_copies(meetings);
    if (beat_.occasion == Occasion::last) ccnuma::change_owner(beat_.counter, kCopies, 0);
    if (outcome != ccnuma::WaitOutcome::arrived) {
      device::store(beat_.call, std::uint64_t{0});
      const bool timed_out = outcome == ccnuma::WaitOutcome::timed_out;
      const std::uint64_t number = device::detail::load_card(&beat_.counter->position) + 1;
      journal().fail({timed_out ? FaultKind::stalled_copy : FaultKind::none, 0, 0, {}},
                     numbered(beat_.job.signature, number));
      return 0;
    }
    if (call != 0) device::store_system(&beat_.pledge->mark, beat_mark(call, beat_.number));
    return call;
  }

  /// It gives up before the partners do, since it knows the cause. After a stop, sound copies still
  /// get the time to end, since the caller may unmap their source once its stream is done.
  [[nodiscard]] RISER_DEVICE ccnuma::WaitOutcome await_copies(std::uint64_t meetings) const {
    using ccnuma::WaitOutcome;
    const auto are_done = [&]() RISER_INLINE {
      bool all = true;
      for (std::uint32_t engine = 0; engine < kEngines; ++engine) {
        if (device::guard((beat_.busy_engines >> engine & 1) != 0))
          all &= device::load_system(&beat_.pledge->copied[engine]) == meetings;
      }
      return all;
    };
    const WaitOutcome outcome =
        ccnuma::poll_until(beat_.journal->limits(divide_up(beat_.timeout_ticks, 2)), are_done);
    constexpr std::uint64_t kHalfASecond = 50'000'000;
    if (outcome == WaitOutcome::stopped &&
        ccnuma::poll_until({beat_.has_stalled, nullptr, kHalfASecond}, are_done) !=
            WaitOutcome::arrived)
      device::store_system(beat_.has_stalled, std::uint64_t{1});
    return outcome;
  }

  /// A partner that has started the call without an offer runs it by its kernel.
  [[nodiscard]] RISER_DEVICE Answer ask(const Partner& partner) const {
    const std::uint64_t call = tally().call;
    const bool opens = beat_.occasion == Occasion::first;
    const ccnuma::WaitOutcome outcome =
        ccnuma::wait(opens ? &partner.log->started : &partner.pledge->mark,
                     opens ? call : beat_mark(call, beat_.number),
                     beat_.journal->limits(beat_.timeout_ticks))
            .outcome;
    if (outcome != ccnuma::WaitOutcome::arrived)
      return outcome == ccnuma::WaitOutcome::stopped ? Answer::stopped : Answer::timed_out;
    device::acquire();
    return !opens || offers_the_same(partner, call) ? Answer::joins : Answer::declines;
  }

  [[nodiscard]] RISER_DEVICE bool offers_the_same(const Partner& partner,
                                                  std::uint64_t call) const {
    const ccnuma::Tag* record = &partner.log->recent[call % ChannelLog::kRecent];
    const std::uint64_t offered = device::load_system(&partner.pledge->call);
    const ccnuma::Tag theirs{device::load_system(&record->first),
                             device::load_system(&record->second)};
    return offered == call && theirs == numbered(beat_.job.signature, call);
  }

  RISER_DEVICE void conclude() const {
    std::uint32_t worst = 0;
    for (std::uint32_t i = 1; i < beat_.partner_count; ++i) {
      if (tally().answers[i] > tally().answers[worst]) worst = i;
    }
    const Answer answer = tally().answers[worst];
    if (answer != Answer::joins) {
      device::store(beat_.call, std::uint64_t{0});
    } else if (beat_.occasion == Occasion::last) {
      device::store(&beat_.closing_job->step_count, std::uint16_t{0});
    }
    if (answer < Answer::timed_out) return;
    withdraw();
    const auto end = static_cast<std::uint32_t>(device::load_constant(beat_.partners + worst).end);
    journal().fail({answer == Answer::timed_out ? FaultKind::timeout : FaultKind::none, 0, end, {}},
                   numbered(beat_.job.signature, tally().call));
  }

  /// The copies that are queued still run, and overwrite staging that a partner may be reading. So
  /// this rank first takes back its mark, which that partner needs in order to succeed.
  RISER_DEVICE void withdraw() const {
    if (device::guard(true))
      device::store_system(&beat_.pledge->mark, beat_mark(tally().call, beat_.number) - 1);
    device::release();
    device::detail::read_back(&beat_.pledge->mark, nullptr);
  }

  const Beat& beat_;
};

/// This workgroup's part of one step's chunk. A beat's steps share no bytes, so none waits.
RISER_DEVICE void reduce_beat(const Beat& beat) {
  if (device::load<std::uint64_t>(beat.call) == 0) return;
  const Job& job = beat.job;
  Reduction reduction = job.reduction;
  if (job.factor != nullptr)
    reduction.factor = load_bytes(job.factor, element_bytes(reduction.type));
  reduction = ccnuma::uniform(reduction);

  const std::uint32_t group = ccnuma::group_in_row();
  const BoundStep step = ccnuma::uniform(device::load_constant(beat.steps + group / beat.groups));
  const Parcel parcel = parcel_of(job.schedule, step, Stage::reduce, beat.number);
  const Chunk& chunk = parcel.chunk;
  const std::uint32_t share = (chunk.bytes / beat.groups / kChunkAlignment + 1) * kChunkAlignment;
  const std::uint32_t first = share * (group % beat.groups);
  if (first >= chunk.bytes || only_uploads(step, reduction)) return;

  Operands& operands = device::shared<Operands>();
  const std::uint32_t thread = ccnuma::thread_in_row();
  if (thread < step.source_count) {
    const std::uint32_t from = step.sources[thread];
    operands.sources[thread] =
        (is_queue(from) ? beat.box(from, parcel) : job.source_at(from, step, chunk, nullptr)) +
        first;
  }
  if (thread < step.target_count) {
    const std::uint32_t to = step.targets[thread];
    operands.targets[thread] =
        (is_queue(to) ? beat.box(to, parcel) : job.target_at(to, step, chunk, nullptr)) + first;
  }
  device::barrier();
  const std::uint32_t rest = chunk.bytes - first;
  move_chunk({operands, 0, step, reduction, thread}, ccnuma::uniform(rest < share ? rest : share));
}

}  // namespace riser::kernel
