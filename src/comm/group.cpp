#include "comm/group.hpp"

#include <algorithm>
#include <deque>
#include <latch>
#include <map>
#include <ranges>
#include <utility>

#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "base/names.hpp"
#include "base/threads.hpp"
#include "collectives/shape.hpp"
#include "comm/aliasing.hpp"
#include "comm/snapshots.hpp"
#include "comm/validation.hpp"
#include "exec/host/host_executor.hpp"
#include "one_sided/one_sided.hpp"

namespace riser {
namespace {

using OneSidedRequests = std::map<std::shared_ptr<Comm>, std::vector<OneSidedRequest>>;

struct Group {
  std::optional<Error> error;
  std::vector<std::function<void()>> initialisations;
  bool in_background = false;
  OneSidedRequests one_sided;
  std::vector<GroupedCall> calls;
  std::uint32_t section = 0;
};

thread_local Group open_group;
/// Apart, since every call reads it, and this needs no constructor.
thread_local int group_depth = 0;

/// Of several ranks' errors, keeps the first that is a cause and not the result of another's.
void keep_cause(std::optional<Error>& cause, const std::optional<Error>& error) {
  if (error && (!cause || cause->code() == ErrorCode::remote)) cause = error;
}

/// Runs all or none, since each waits for the others. Returns when all have ended, and then throws
/// the cause of any failure.
void run_together(const std::vector<std::function<void()>>& tasks) {
  std::vector<std::optional<Error>> errors(tasks.size());
  std::vector<std::thread> threads;
  threads.reserve(tasks.size());
  std::optional<Error> cause;
  std::latch all_started(1);
  const auto run = [&](std::size_t index) {
    all_started.wait();
    try {
      if (!cause) tasks[index]();
    } catch (const std::exception&) {
      errors[index] = current_error();
    }
  };
  try {
    for (std::size_t index = 0; index < tasks.size(); ++index)
      threads.push_back(start_thread("riser-start", [&run, index] { run(index); }));
  } catch (const std::exception&) {
    cause = current_error();
  }
  all_started.count_down();
  for (std::thread& thread : threads) thread.join();
  for (const auto& error : errors) keep_cause(cause, error);
  if (cause) throw Error(*cause);
}

/// Gives each Send to self the buffer of its Recv, whose own plan is empty.
void pair_messages_to_self(std::vector<GroupedCall>& calls) {
  const auto receives = [](const GroupedCall& each) {
    return each.call.collective == Collective::recv && each.is_to_self();
  };
  std::map<const Comm*, std::deque<GroupedCall*>> unpaired;
  for (GroupedCall& each : calls) {
    if (receives(each) && each.call.count != 0) unpaired[each.comm.get()].push_back(&each);
  }
  const auto refuse = [](const GroupedCall& lone, const char* missing) {
    fail(ErrorCode::invalid_usage,
         "rank {} has a {}(count {}, {}) with itself, but no matching {} in the same group",
         lone.comm->rank(), name_of(lone.call.collective), lone.call.count, name_of(lone.call.type),
         missing);
  };
  for (GroupedCall& send : calls) {
    if (!send.is_to_self() || receives(send) || send.call.count == 0) continue;
    auto& waiting = unpaired[send.comm.get()];
    if (waiting.empty() || waiting.front()->job.signature != send.job.signature)
      refuse(send, "recv");
    GroupedCall& receive = *waiting.front();
    send.job.output = receive.job.output;
    send.stays_in_place = receive.stays_in_place = send.job.input == send.job.output;
    waiting.pop_front();
  }
  for (const auto& entry : unpaired) {
    if (!entry.second.empty()) refuse(*entry.second.front(), "send");
  }
}

/// Calls of one stage keep their order.
void order_by_stage(std::vector<GroupedCall>& calls) {
  if (std::ranges::is_sorted(calls, {}, &GroupedCall::stage)) return;
  std::multimap<std::uint32_t, GroupedCall> by_stage;
  for (const GroupedCall& each : calls) by_stage.emplace(each.stage, each);
  std::ranges::copy(by_stage | std::views::values, calls.begin());
}

std::vector<Submission> submissions_of(const std::vector<GroupedCall>& calls, bool on_caller) {
  std::vector<Submission> submissions;
  for (const GroupedCall& each : calls) {
    Executor& executor = each.comm->executor();
    if (executor.runs_on_caller() != on_caller) continue;
    submissions.push_back({&executor, each.job, each.stream, each.stage, each.needs_one_workgroup});
  }
  return submissions;
}

void submit_to_cards(const std::vector<GroupedCall>& calls) try {
  const std::vector<Submission> group = submissions_of(calls, false);
  if (!group.empty()) group.front().executor->submit_group(group);
} catch (const std::exception&) {
  // After a launch has failed, the group's host calls would pair with their peers' next ones.
  if (std::ranges::any_of(calls, &Comm::has_failed, &GroupedCall::comm)) {
    for (const GroupedCall& each : calls) each.comm->abort();
  }
  throw;
}

void run_on_host(const std::vector<GroupedCall>& calls) {
  const std::vector<Submission> group = submissions_of(calls, true);
  if (group.empty()) return;
  std::vector<Executor*> executors;
  for (const Submission& each : group) {
    if (std::ranges::find(executors, each.executor) == executors.end())
      executors.push_back(each.executor);
  }
  executors.front()->submit_group(group);
  if (executors.front()->wait(executors, {})) return;
  std::optional<Error> cause;
  for (const GroupedCall& each : calls) keep_cause(cause, each.comm->failure());
  throw Error(cause.value());
}

void run_calls(std::vector<GroupedCall> calls) {
  for (const GroupedCall& each : calls) each.comm->require_working();
  pair_messages_to_self(calls);
  resolve_aliasing(calls);
  const auto snapshots = add_snapshots(calls);
  order_by_stage(calls);
  submit_to_cards(calls);
  run_on_host(calls);
}

/// A host rank's calls block, and may wait for those of another that this thread drives.
void run_one_sided(const OneSidedRequests& by_comm) {
  std::vector<std::function<void()>> on_host;
  for (const auto& entry : by_comm) {
    const auto run = [&entry] {
      Comm& comm = *entry.first;
      comm.require_working();
      comm.one_sided().run(entry.second);
      if (!comm.card()) comm.require_working();
    };
    if (entry.first->card() || by_comm.size() == 1) {
      run();
    } else {
      on_host.emplace_back(run);
    }
  }
  run_together(on_host);
}

/// A Send to self needs its Recv, and so is a group even alone.
[[gnu::noinline]] void submit_as_grouped(const std::shared_ptr<Comm>& comm, const Call& call,
                                         hip::Stream stream) {
  if (group_depth == 0) return run_calls({{comm, call, comm->prepare(call), stream}});
  open_group.calls.push_back({comm, call, comm->prepare(call), stream, open_group.section});
}

void abandon_group(const Error& cause) {
  set_group_error(cause);
  if (--group_depth == 0) open_group = {};
}

/// The group, if this was its outermost end.
std::optional<Group> close_group() {
  if (group_depth == 0) fail(ErrorCode::invalid_usage, "no group is open on this thread");
  ++open_group.section;
  if (--group_depth > 0) return std::nullopt;
  Group group = std::exchange(open_group, {});
  if (group.error) {
    fail(group.error->code(), "nothing in the group ran: {}", group.error->what());
  }
  return group;
}

}  // namespace

void begin_group() {
  ++group_depth;
  ++open_group.section;
}

bool group_is_open() { return group_depth > 0; }

bool end_group() {
  std::optional<Group> group = close_group();
  if (!group) return false;
  const DefaultFloatMode mode;
  run_together(group->initialisations);
  if (!group->one_sided.empty()) run_one_sided(group->one_sided);
  run_calls(std::move(group->calls));
  return group->in_background;
}

double simulate_group() {
  double seconds = 0;
  std::map<const Comm*, double> by_comm;
  const Group group = close_group().value_or(Group{});
  for (const GroupedCall& each : group.calls) {
    seconds = std::max(seconds,
                       by_comm[each.comm.get()] += each.comm->route_of(each.call).modelled_seconds);
  }
  return seconds;
}

void in_group(const std::function<void()>& calls) {
  begin_group();
  try {
    calls();
  } catch (const Error& error) {
    abandon_group(error);
    throw;
  } catch (...) {
    abandon_group({ErrorCode::invalid_usage, "a group inside it was abandoned"});
    throw;
  }
  end_group();
}

void set_group_error(const Error& error) {
  if (group_depth > 0 && !open_group.error) open_group.error = error;
}

[[gnu::flatten]] void submit(const std::shared_ptr<Comm>& comm, const Call& call,
                             hip::Stream stream) {
  if (group_depth > 0 || (is_message(call.collective) && call.root == comm->rank())) {
    submit_as_grouped(comm, call, hip::plain_stream(stream));
  } else if (comm->card()) {
    comm->executor().submit(comm->prepare(call), hip::plain_stream(stream));
  } else {
    auto& executor = static_cast<HostExecutor&>(comm->executor());
    executor.start(comm->prepare(call));
    if (!executor.idle() && !executor.wait()) comm->require_working();
  }
}

void submit(const std::shared_ptr<Comm>& comm, std::vector<OneSidedRequest> requests) {
  comm->require_working();
  for (OneSidedRequest& request : requests) {
    request.stream = hip::plain_stream(request.stream);
    comm->one_sided().prepare(request);
  }
  if (group_depth == 0) return run_one_sided({{comm, std::move(requests)}});
  std::ranges::copy(requests, std::back_inserter(open_group.one_sided[comm]));
}

void submit_initialisation(std::function<void()> initialise, bool in_background) {
  if (group_depth > 0) {
    open_group.initialisations.push_back(std::move(initialise));
    open_group.in_background = open_group.in_background || in_background;
  } else {
    initialise();
  }
}

std::vector<std::shared_ptr<Comm>> create_all_comms(std::span<const std::optional<int>> cards,
                                                    const Settings& settings) {
  const int size = static_cast<int>(cards.size());
  // Here, since a rank that refused on its own thread would leave the others waiting.
  validate_membership(0, size);
  for (const auto& card : cards) validated_card(card);

  const JobId id = JobId::create();
  std::vector<std::shared_ptr<Comm>> comms(size);
  std::vector<std::function<void()>> tasks(size);
  for (int rank = 0; rank < size; ++rank) {
    tasks[rank] = [&, rank] {
      comms[rank] = std::make_shared<Comm>(id, rank, size, cards[rank], settings);
    };
  }
  run_together(tasks);
  return comms;
}

}  // namespace riser
