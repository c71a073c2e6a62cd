// How a workgroup of the general kernel numbers a call, and keeps other launches off its channels.
#pragma once

#include <cstdint>

#include "exec/device/group_shared.hpp"
#include "exec/device/work.hpp"

namespace riser::kernel {

/// The first thread does the work. The others may ask for the tag after the next barrier.
class CallRecord {
 public:
  /// What earlier calls have left.
  struct PriorState {
    ccnuma::Endpoint counter;
    std::uint64_t broken;
  };

  RISER_DEVICE CallRecord(const Work& work, std::uint32_t first_channel)
      : work_(work), first_channel_(first_channel) {}

  [[nodiscard]] RISER_DEVICE JournalWriter journal() const {
    return {work_.journal, &work_.state->broken, work_.job.sequence};
  }

  /// Apart from enter(), so that other loads can share the round trip.
  [[nodiscard]] RISER_DEVICE PriorState lock(std::uint32_t channel) const {
    return {ccnuma::lock_position(counters() + channel), journal().broken()};
  }

  /// False if the card is broken, or else if another launch has the channel.
  [[nodiscard]] RISER_DEVICE bool enter(std::uint32_t channel, const PriorState& prior) {
    has_entered_ = true;
    if (ccnuma::is_contended(prior.counter) || ccnuma::unhoisted(prior.broken) != 0) {
      group_shared().number = 0;
      return false;
    }
    if (channel == first_channel_)
      group_shared().number = ccnuma::unhoisted(prior.counter.position) + 1;
    if (channel == 0) journal().start(tag(), group_shared().number);
    return true;
  }

  [[nodiscard]] RISER_DEVICE ccnuma::Tag tag() const {
    return numbered(work_.job.signature, group_shared().number);
  }

  /// By the whole workgroup.
  RISER_DEVICE void end() {
    const std::uint32_t thread = ccnuma::thread_in_row();
    // An empty call has taken no step.
    if (thread == 0 && !has_entered_ && !enter(first_channel_, lock(first_channel_)))
      journal().fail_by_overlap();
    device::detail::lds_barrier();
    if (thread < kMaxChannels && thread % work_.groups == first_channel_ &&
        group_shared().number != 0)
      journal().finish(counters(), thread, group_shared().number);
    device::detail::lds_barrier();
  }

 private:
  [[nodiscard]] RISER_DEVICE ccnuma::Endpoint* counters() const {
    return call_counters(work_.ends, work_.job.sequence);
  }

  const Work& work_;
  std::uint32_t first_channel_;
  bool has_entered_ = false;
};

}  // namespace riser::kernel
