// Chooses the launches for a card executor's jobs.
#include <algorithm>
#include <utility>

#include "exec/device/device_executor.hpp"

namespace riser {

Ticket DeviceExecutor::submit(const Job& job, hip::Stream stream) {
  const Submission lone{this, job, stream};
  if (offers_copies(job, stream)) {
    submit_group({&lone, 1});
  } else {
    launch({&lone, 1});
  }
  return {job.sequence, calls_[job.sequence.index].due.load(std::memory_order_relaxed)};
}

void DeviceExecutor::submit_group(std::span<const Submission> group) {
  // Most groups are one kernel, and sorting them would be a tenth of their time.
  const Submission& front = group.front();
  const auto is_on_first_card = [&](const Submission& each) {
    return of(each).card_ == of(front).card_;
  };
  const bool is_one_kernel = group.back().stage == 0 &&
                             std::ranges::all_of(group, is_on_first_card) &&
                             (group.size() > 1 || !of(front).has_copies_for(front.job));
  const ByCard all = is_one_kernel ? ByCard() : by_card(group);
  if (is_one_kernel) require_one_launch(group);
  for (const auto& entry : all) require_one_launch(entry.second);
  try {
    if (is_one_kernel) return launch(group);
    if (group.back().stage == 0) return launch_stage(all);
    for (auto first = group.begin(); first != group.end();) {
      const auto end = std::ranges::upper_bound(group, first->stage, {}, &Submission::stage);
      launch_stage(by_card({std::exchange(first, end), end}));
    }
  } catch (const std::exception&) {
    // Some cards may have started. They would wait for the rest, or pair with their next calls.
    for (const Submission& each : group) of(each).options_.abort();
    throw;
  }
}

DeviceExecutor::ByCard DeviceExecutor::by_card(std::span<const Submission> group) {
  ByCard cards;
  for (const Submission& each : group) cards[of(each).card_].push_back(each);
  return cards;
}

/// All or none, since one card's kernel would wait for the copies of the next. A call that shares
/// its card keeps to the kernel, which runs calls side by side. So do calls of several
/// communicators, since queueing one's copies may block until the other's peers have started.
std::vector<Submission> DeviceExecutor::calls_for_copies(const ByCard& stage) {
  std::vector<Submission> lone;
  for (const auto& [card, submissions] : stage) {
    const Submission& first = submissions.front();
    if (submissions.size() > 1 || !of(first).offers_copies(first.job, first.stream)) return {};
    if (!lone.empty() && of(lone.front()).options_.communicator != of(first).options_.communicator)
      return {};
    lone.push_back(first);
  }
  return lone;
}

void DeviceExecutor::launch_stage(const ByCard& stage) {
  if (const auto lone = calls_for_copies(stage); !lone.empty()) return launch_by_copies(lone);
  for (const auto& entry : stage) launch(entry.second);
}

}  // namespace riser
