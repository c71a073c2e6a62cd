// One workgroup's share of a list of jobs: their lanes, their numbers and their journal entries.
#pragma once

#include <cstdint>

#include "exec/device/lane.hpp"

namespace riser::kernel {

class Share {
 public:
  /// Of the track's lanes, this workgroup has `first_lane` and every work.groups after it.
  RISER_DEVICE Share(const Work& work, std::uint32_t first_lane)
      : work_(work),
        first_lane_(first_lane),
        thread_(unhoisted(device::thread_index())),
        call_{work.job.reduction} {}

  RISER_DEVICE void run() {
    const Job& job = work_.job;
    if (thread_ < kAttendants) begin_call();
    if (job.factor != nullptr)
      call_.reduction.factor = load_bytes(job.factor, element_bytes(job.reduction.type));

    bool completed = true;
    for (std::uint32_t lane = first_lane_; completed && lane < job.schedule.lanes;
         lane += work_.groups) {
      completed = Lane(work_, lane, call_).run();
    }
    if (!completed) return fail();
    if (thread_ < kAttendants && !call_.broken) end_call();
  }

  /// Before a workgroup's first job, and after each that fails.
  static RISER_DEVICE void clear_votes() {
    Board& board = device::shared<Board>();
    if (device::thread_index() == 0) board.early_vote = board.late_vote = board.tags_are_late = 0;
    device::barrier();
  }

 private:
  [[nodiscard]] RISER_DEVICE ChannelLog* log() const {
    return work_.journal->log(work_.job.channel);
  }
  [[nodiscard]] RISER_DEVICE std::uint64_t* calls(std::uint32_t lane) const {
    return work_.state->calls(work_.job.channel, lane, thread_);
  }

  RISER_DEVICE void begin_call() {
    call_.number = device::load<std::uint64_t>(calls(first_lane_)) + 1;
    call_.broken = device::load_system(&work_.state->broken) != 0;
    if (thread_ != 0 || first_lane_ != 0 || call_.broken) return;
    log_signature();
    device::store_system(&log()->started, call_.number);
  }

  RISER_DEVICE void log_signature() const {
    report(&log()->recent[call_.number % ChannelLog::kRecent],
           numbered(work_.job.signature, call_.number));
  }

  /// Lanes that the job did not need count it too, so that all agree on every call's number.
  RISER_DEVICE void end_call() const {
    for (std::uint32_t lane = first_lane_; lane < kMaxLanes; lane += work_.groups) {
      device::store(calls(lane), call_.number);
    }
    if (thread_ < kMaxLanes && thread_ % work_.groups == first_lane_) {
      device::store_system(&log()->finished[thread_], call_.number);
    }
  }

  RISER_DEVICE void fail() {
    const Board& board = device::shared<Board>();
    if (thread_ == 0) {
      device::store_system(&work_.state->broken, std::uint64_t{1});
      const Trouble& trouble = board.troubles[(board.early_vote | board.late_vote) - 1];
      if (trouble.kind != FaultKind::none) record_fault(trouble);
    }
    device::barrier();
    clear_votes();
    for (std::uint32_t lane = first_lane_; lane < work_.job.schedule.lanes; lane += work_.groups) {
      Lane(work_, lane, call_).spoil_output();
    }
  }

  static RISER_DEVICE void report(ccnuma::Tag* record, ccnuma::Tag tag) {
    device::store_system(&record->first, tag.first);
    device::store_system(&record->second, tag.second);
  }

  /// Tells the host, and stops the other workgroups.
  RISER_DEVICE void record_fault(const Trouble& trouble) const {
    Fault* fault = &work_.journal->faults[device::group_index()];
    device::store_system(&fault->channel, std::uint64_t{work_.job.channel.index});
    device::store_system(&fault->end, std::uint64_t{trouble.end});
    device::store_system(&fault->reader, std::uint64_t{trouble.reader});
    report(&fault->mine, numbered(work_.job.signature, call_.number));
    report(&fault->theirs, trouble.theirs);
    // The first lane may not have come to it yet, and peers need it to see a mismatch themselves.
    log_signature();
    device::release();
    device::store_system(&fault->kind, static_cast<std::uint64_t>(trouble.kind));
    device::release();
    device::store_system(&work_.journal->stop, std::uint64_t{1});
  }

  const Work& work_;
  std::uint32_t first_lane_;
  std::uint32_t thread_;
  CallState call_;
};

}  // namespace riser::kernel
