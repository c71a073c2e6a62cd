#include "comm/group.hpp"

#include <algorithm>
#include <future>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "comm/validation.hpp"
#include "exec/host/drive.hpp"

namespace riser {
namespace {

struct Pending {
  std::shared_ptr<Rank> rank;
  Job job;
  hip::Stream stream;
};

struct Group {
  int depth = 0;
  std::optional<Error> refusal;
  std::vector<std::function<void()>> initialisations;
  std::vector<Pending> calls;
};

thread_local Group open_group;

/// Returns when all have ended, and then throws the first error that is a cause and not an echo.
void run_together(const std::vector<std::function<void()>>& tasks) {
  std::vector<std::future<void>> results;
  results.reserve(tasks.size());
  for (const auto& task : tasks) results.push_back(std::async(std::launch::async, task));
  std::optional<Error> cause;
  for (auto& result : results) {
    try {
      result.get();
    } catch (const std::exception&) {
      if (!cause || cause->code() == ErrorCode::remote) cause = current_error();
    }
  }
  if (cause) throw Error(*cause);
}

void run_calls(const std::vector<Pending>& calls) {
  std::map<int, std::vector<DeviceExecutor::Submission>> by_card;
  for (const Pending& call : calls) {
    if (const auto error = call.rank->failure()) throw Error(*error);
    if (DeviceExecutor* executor = call.rank->dispatcher().device_executor()) {
      by_card[executor->card()].push_back({executor, call.job, call.stream});
    }
  }
  try {
    for (const auto& entry : by_card) DeviceExecutor::launch(entry.second);
  } catch (const Error&) {
    // Some cards may have started. They would wait for the rest, or pair with their next calls.
    for (const Pending& call : calls) call.rank->abort();
    throw;
  }

  std::vector<HostExecutor*> hosts;
  for (const Pending& call : calls) {
    HostExecutor* executor = call.rank->dispatcher().host_executor();
    if (executor == nullptr) continue;
    if (executor->idle()) hosts.push_back(executor);
    executor->enqueue(call.job);
  }
  drive(hosts);
}

}  // namespace

void begin_group() { ++open_group.depth; }

void end_group() {
  if (open_group.depth == 0) fail(ErrorCode::invalid_usage, "no group is open on this thread");
  if (--open_group.depth > 0) return;
  const Group group = std::exchange(open_group, {});
  if (group.refusal) {
    fail(group.refusal->code(), "nothing in the group ran: {}", group.refusal->what());
  }
  run_together(group.initialisations);
  run_calls(group.calls);
}

void abandon_group() {
  spoil_group({ErrorCode::invalid_usage, "a group inside it was abandoned"});
  if (--open_group.depth == 0) open_group = {};
}

void spoil_group(const Error& error) {
  if (open_group.depth > 0 && !open_group.refusal) open_group.refusal = error;
}

void submit(const std::shared_ptr<Rank>& rank, const Call& call, hip::Stream stream) {
  const std::optional<Job> job = rank->dispatcher().prepare(call);
  if (const auto error = rank->failure()) throw Error(*error);
  if (!job) return;
  stream = hip::plain_stream(stream);
  if (open_group.depth > 0) {
    open_group.calls.push_back({rank, *job, stream});
  } else if (HostExecutor* executor = rank->dispatcher().host_executor()) {
    executor->enqueue(*job);
    drive({&executor, 1});
  } else {
    const DeviceExecutor::Submission submission{rank->dispatcher().device_executor(), *job, stream};
    DeviceExecutor::launch({&submission, 1});
  }
}

void submit_initialisation(std::function<void()> initialise) {
  if (open_group.depth > 0) {
    open_group.initialisations.push_back(std::move(initialise));
  } else {
    initialise();
  }
}

std::vector<std::shared_ptr<Rank>> create_all_ranks(std::span<const std::optional<int>> cards,
                                                    const Settings& settings) {
  const int size = static_cast<int>(cards.size());
  // Here, since a rank that refused on its own thread would leave the others waiting.
  validate_membership(0, size);
  for (const auto& card : cards) validated_card(card);

  const JobId id = JobId::create();
  std::vector<std::shared_ptr<Rank>> ranks(size);
  std::vector<std::function<void()>> tasks(size);
  for (int rank = 0; rank < size; ++rank) {
    tasks[rank] = [&, rank] {
      ranks[rank] = std::make_shared<Rank>(id, rank, size, cards[rank], settings);
    };
  }
  run_together(tasks);
  return ranks;
}

}  // namespace riser
