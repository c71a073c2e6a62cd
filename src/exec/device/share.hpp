// One workgroup's share of a job: its channels, and what follows a failure.
#pragma once

#include <cstdint>

#include "exec/device/call_record.hpp"
#include "exec/device/channel.hpp"

namespace riser::kernel {

class Share {
 public:
  /// Of the track's channels, this workgroup has `first_channel` and every work.groups after it.
  /// The work lies in GroupShared.
  RISER_DEVICE Share(Work& work, std::uint32_t first_channel)
      : work_(work), first_channel_(first_channel), call_(work, first_channel) {}

  RISER_DEVICE void run() {
    if (work_.job.factor != nullptr && ccnuma::thread_in_row() == 0) load_factor();
    for (std::uint32_t channel = first_channel_; channel < work_.job.schedule.channels;
         channel = ccnuma::uniform(channel + work_.groups)) {
      if (!Channel(work_, channel, call_).run()) return fail();
    }
    RISER_MARK(aside);
    call_.end();
  }

 private:
  RISER_DEVICE void load_factor() {
    RISER_MARK(aside);
    Job& job = work_.job;
    job.reduction.factor = load_bytes(job.factor, element_bytes(job.reduction.type));
  }

  RISER_DEVICE void fail() {
    RISER_MARK(aside);
    if (ccnuma::thread_in_row() == 0) {
      call_.journal().fail(
          group_shared().thread_faults[(group_shared().early_vote | group_shared().late_vote) - 1],
          call_.tag());
    }
    device::barrier();
    if (ccnuma::thread_in_row() == 0) group_shared().clear_votes();
    device::barrier();
    for (std::uint32_t channel = first_channel_; channel < work_.job.schedule.channels;
         channel += work_.groups) {
      Channel(work_, channel, call_).poison_output();
    }
  }

  Work& work_;
  std::uint32_t first_channel_;
  CallRecord call_;
};

}  // namespace riser::kernel
