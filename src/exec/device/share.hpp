// One workgroup's share of a job: its lanes, and what follows a failure.
#pragma once

#include <cstdint>

#include "exec/device/call_record.hpp"
#include "exec/device/lane.hpp"

namespace riser::kernel {

class Share {
 public:
  /// Of the track's lanes, this workgroup has `first_lane` and every work.groups after it.
  /// The work lies on the board.
  RISER_DEVICE Share(Work& work, std::uint32_t first_lane)
      : work_(work), first_lane_(first_lane), call_(work, first_lane) {}

  RISER_DEVICE void run() {
    if (work_.job.factor != nullptr && ccnuma::thread_in_row() == 0) load_factor();
    for (std::uint32_t lane = first_lane_; lane < work_.job.schedule.lanes;
         lane = ccnuma::uniform(lane + work_.groups)) {
      if (!Lane(work_, lane, call_).run()) return fail();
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
      call_.journal().fail(board().troubles[(board().early_vote | board().late_vote) - 1],
                           call_.tag());
    }
    device::barrier();
    if (ccnuma::thread_in_row() == 0) board().clear_votes();
    device::barrier();
    for (std::uint32_t lane = first_lane_; lane < work_.job.schedule.lanes; lane += work_.groups) {
      Lane(work_, lane, call_).spoil_output();
    }
  }

  Work& work_;
  std::uint32_t first_lane_;
  CallRecord call_;
};

}  // namespace riser::kernel
