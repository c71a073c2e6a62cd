#include "exec/device/device_executor.hpp"

#include <algorithm>
#include <atomic>
#include <vector>

#include "hip/card.hpp"

namespace riser {
namespace {

template <class T>
hip::DeviceMemory upload(const std::vector<T>& table, hip::Stream stream) {
  return hip::upload(std::as_bytes(std::span(table)), stream);
}

std::vector<ccnuma::Endpoint> endpoints_by_lane(const Program& program) {
  std::vector<ccnuma::Endpoint> endpoints;
  for (std::size_t lane = 0; lane < kCardGeometry.lanes; ++lane) {
    for (const ccnuma::QueueEnd& end : program.ends()) endpoints.push_back(end.lanes[lane]);
  }
  return endpoints;
}

std::uint64_t observe(std::uint64_t& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

void record(const hip::OwnedEvent& event, hip::Stream stream) {
  hip::check(hip::runtime().hipEventRecord(event.get(), stream), "record an event on the stream");
}

void follow(hip::Stream stream, const hip::OwnedEvent& event) {
  hip::check(hip::runtime().hipStreamWaitEvent(stream, event.get(), 0), "order the stream");
}

/// Visits each value of a member once, in the order of first appearance.
template <class Member, class Visit>
void for_each_distinct(std::span<const DeviceExecutor::Submission> submissions, Member member,
                       Visit visit) {
  for (auto at = submissions.begin(); at != submissions.end(); ++at) {
    if (std::ranges::find(submissions, (*at).*member, member) == at) visit((*at).*member);
  }
}

}  // namespace

DeviceExecutor::DeviceExecutor(const Program& program, const KernelModule& kernels, int rank,
                               double timeout_seconds, hip::Stream stream)
    : program_(program),
      rank_(rank),
      timeout_seconds_(timeout_seconds),
      card_(hip::current_card()),
      kernel_(kernels.function("riser_collectives")),
      control_(hip::allocate_pinned(sizeof(Control))),
      steps_(upload(program.steps(), stream)),
      endpoints_(upload(endpoints_by_lane(program), stream)),
      attendants_(upload(
          std::vector<AttendantState>(std::size_t{kCardGeometry.lanes} * kAttendants), stream)) {
  common_.steps = reinterpret_cast<const BoundStep*>(steps_.get());
  common_.endpoints = reinterpret_cast<ccnuma::Endpoint*>(endpoints_.get());
  common_.attendants = reinterpret_cast<AttendantState*>(attendants_.get());
  common_.control = reinterpret_cast<Control*>(hip::device_address(control_.get()));
  common_.timeout_ticks = hip::to_ticks(timeout_seconds, card_);
  common_.ends_per_lane = program.ends().size();
}

// Freeing waits for the card's kernels. Waiting for the event would not do: the runtime then reads
// the stream that recorded it, which the caller may have destroyed.
DeviceExecutor::~DeviceExecutor() { steps_.reset(); }

Work DeviceExecutor::work_for(const Job& job) const {
  Work work = common_;
  work.job = job;
  return work;
}

void DeviceExecutor::launch(std::span<const Submission> submissions) {
  DeviceExecutor& leader = *submissions.front().executor;
  const hip::Stream stream = submissions.front().stream;
  const hip::CardScope scope(leader.card_);

  for_each_distinct(submissions, &Submission::stream, [&](hip::Stream other) {
    if (other == stream) return;
    record(leader.other_stream_, other);
    follow(stream, leader.other_stream_);
  });
  // Two kernels must never use one queue at once. On an unchanged stream this enqueues nothing.
  for_each_distinct(submissions, &Submission::executor,
                    [&](DeviceExecutor* executor) { follow(stream, executor->last_kernel_); });

  leader.start_kernel(submissions, stream);

  for_each_distinct(submissions, &Submission::executor,
                    [&](DeviceExecutor* executor) { record(executor->last_kernel_, stream); });
  for_each_distinct(submissions, &Submission::stream, [&](hip::Stream other) {
    if (other != stream) follow(other, leader.last_kernel_);
  });
}

void DeviceExecutor::start_kernel(std::span<const Submission> submissions, hip::Stream stream) {
  unsigned lanes = 1;
  for (const Submission& each : submissions)
    lanes = std::max<unsigned>(lanes, each.job.schedule.lanes);
  const auto to_work = [](const Submission& each) { return each.executor->work_for(each.job); };

  WorkList list{.long_list = nullptr, .count = submissions.size(), .short_list = {}};
  if (submissions.size() <= WorkList::kInlineCapacity) {
    std::ranges::transform(submissions, list.short_list, to_work);
    launch_kernel(kernel_, lanes, kGroupThreads, &list, stream);
    return;
  }
  std::vector<Work> works(submissions.size());
  std::ranges::transform(submissions, works.begin(), to_work);
  const WorkListPool::Block& block = long_lists_.upload(works, stream);
  list.long_list = reinterpret_cast<const Work*>(block.list.get());
  launch_kernel(kernel_, lanes, kGroupThreads, &list, stream);
  WorkListPool::give_back(block, stream);
}

void DeviceExecutor::abort() { std::atomic_ref(control().stop).store(1); }

Error DeviceExecutor::explain(const Fault& fault) const {
  const int peer = program_.ends().at(fault.end).peers.at(fault.reader);
  return fault.kind == static_cast<std::uint64_t>(FaultKind::mismatch)
             ? mismatch_error(rank_, fault.mine, peer, fault.theirs)
             : timeout_error(rank_, fault.mine, peer, timeout_seconds_);
}

std::optional<Error> DeviceExecutor::failure() const {
  if (observe(control().stop) == 0) return std::nullopt;
  for (auto& lane : control().faults) {
    for (Fault& fault : lane) {
      if (observe(fault.kind) != 0) return explain(fault);
    }
  }
  return aborted_error(rank_);
}

std::optional<ccnuma::Tag> DeviceExecutor::unfinished_call() const {
  for (LaneProgress& lane : control().progress) {
    const ccnuma::Tag started{observe(lane.started.first), observe(lane.started.second)};
    if (started.second >> 32 != observe(lane.finished_calls)) return started;
  }
  return std::nullopt;
}

}  // namespace riser
