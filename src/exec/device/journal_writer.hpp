// How any kernel writes a call down: in VRAM for later kernels, and in the journal for the host.
#pragma once

#include <cstdint>

#include "collectives/signature.hpp"
#include "status/journal.hpp"
#include "transports/ccnuma/device_queue.hpp"

namespace riser::kernel {

/// Why a thread cannot go on. Without a kind, somebody else had failed or aborted first.
struct alignas(8) ThreadFault {
  FaultKind kind;
  std::uint8_t reader;
  std::uint32_t end;
  ccnuma::Tag theirs;

  static RISER_DEVICE ThreadFault of_wait(ccnuma::WaitOutcome outcome, std::uint32_t end,
                                          std::uint32_t reader) {
    const bool timed_out = outcome == ccnuma::WaitOutcome::timed_out;
    return {timed_out ? FaultKind::timeout : FaultKind::none,
            static_cast<std::uint8_t>(reader),
            end,
            {}};
  }
};

class JournalWriter {
 public:
  RISER_DEVICE JournalWriter(Journal* journal, std::uint64_t* broken, OpSequence sequence)
      : journal_(journal), broken_(broken), sequence_(sequence) {}

  /// Not zero if an earlier call has failed.
  [[nodiscard]] RISER_DEVICE std::uint64_t broken() const {
    return device::detail::load_card(broken_);
  }

  RISER_DEVICE void sign(ccnuma::Tag tag) const {
    write(&log()->recent[Signature::unpack(tag).number % SequenceLog::kRecent], tag);
  }

  /// By one thread, before the call first waits for a message, so that the journal names a call
  /// that hangs.
  RISER_DEVICE void start(ccnuma::Tag tag, std::uint64_t number) const {
    sign(tag);
    device::store_system(&log()->started, number);
  }

  /// Channels that the call did not need finish it too, so that all agree on every call's number.
  RISER_DEVICE void finish(ccnuma::Endpoint* counters, std::uint32_t channel,
                           std::uint64_t number) const {
    device::detail::store_card(&counters[channel].position, number);
    ccnuma::change_owner(counters + channel, device::detail::launch_id(), 0);
    device::store_system(&log()->finished_channels[channel], number);
  }

  /// By any threads. The first fault on the card is told to the host, and stops the rest.
  RISER_DEVICE void fail(const ThreadFault& thread_fault, ccnuma::Tag mine) const {
    if (!is_first_to_fail() || thread_fault.kind == FaultKind::none) return;
    Fault* fault = &journal_->fault;
    device::store_system(&fault->sequence, std::uint64_t{sequence_.index});
    device::store_system(&fault->end, std::uint64_t{thread_fault.end});
    device::store_system(&fault->reader, std::uint64_t{thread_fault.reader});
    write(&fault->mine, mine);
    write(&fault->theirs, thread_fault.theirs);
    // The first channel may not have come to it yet, and peers need it to see a mismatch
    // themselves.
    if (thread_fault.kind != FaultKind::overlap) sign(mine);
    announce(thread_fault.kind);
  }

  /// As soon as it is seen, since the other launch may be waiting for what this one has taken.
  /// On a card that is broken already, this does nothing.
  RISER_DEVICE void fail_by_overlap() const {
    if (is_first_to_fail()) announce(FaultKind::overlap);
  }

 private:
  [[nodiscard]] RISER_DEVICE SequenceLog* log() const { return journal_->log(sequence_); }

  [[nodiscard]] RISER_DEVICE bool is_first_to_fail() const {
    RISER_OWN_VRAM();
    return device::compare_exchange(broken_, 0, 1) == 0;
  }

  RISER_DEVICE void announce(FaultKind kind) const {
    device::detail::drain();
    device::store_system(&journal_->fault.kind, static_cast<std::uint64_t>(kind));
    device::detail::drain();
    device::store_system(&journal_->stop, std::uint64_t{1});
  }

  static RISER_DEVICE void write(ccnuma::Tag* record, ccnuma::Tag tag) {
    device::store_system(&record->first, tag.first);
    device::store_system(&record->second, tag.second);
  }

  Journal* journal_;
  std::uint64_t* broken_;
  OpSequence sequence_;
};

}  // namespace riser::kernel
