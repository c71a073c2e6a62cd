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

namespace riser {
namespace {

struct Group {
  std::optional<Error> refusal;
  std::vector<std::function<void()>> initialisations;
  bool goes_on = false;
  std::vector<GroupedCall> calls;
  std::uint32_t section = 0;
};

thread_local Group open_group;
/// Apart, since every call reads it, and this needs no constructor.
thread_local int group_depth = 0;

/// Of several ranks' errors, keeps the first that is a cause and not the echo of another's.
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

[[noreturn, gnu::noinline]] void throw_failure(const Comm& comm) {
  throw Error(comm.failure().value());
}

void require_working(const Comm& comm) {
  if (comm.has_failed()) throw_failure(comm);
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

using Submissions = std::vector<DeviceExecutor::Submission>;

/// All or none, since one card's kernel would wait for the copies of the next. A call that shares
/// its card keeps to the kernel, which runs calls side by side. So do calls of several
/// communicators, since queueing one's copies may block until the other's peers have started.
Submissions calls_for_copies(const std::map<int, Submissions>& by_card) {
  Submissions lone;
  for (const auto& [card, submissions] : by_card) {
    const DeviceExecutor::Submission& first = submissions.front();
    if (submissions.size() > 1 || !first.executor->offers_copies(first.job, first.stream))
      return {};
    if (!lone.empty() && lone.front().executor->communicator() != first.executor->communicator())
      return {};
    lone.push_back(first);
  }
  return lone;
}

std::map<int, Submissions> submissions_by_card(std::span<const GroupedCall> calls) {
  std::map<int, Submissions> by_card;
  for (const GroupedCall& each : calls) {
    if (DeviceExecutor* executor = each.comm->dispatcher().device_executor()) {
      by_card[executor->card()].push_back(
          {executor, each.comm, each.job, each.stream, each.needs_one_workgroup});
    }
  }
  return by_card;
}

void launch_stage(const std::map<int, Submissions>& by_card) {
  if (const auto lone = calls_for_copies(by_card); !lone.empty())
    return DeviceExecutor::launch_by_copies(lone);
  for (const auto& entry : by_card) DeviceExecutor::launch(entry.second);
}

/// The calls are in the order of their stages.
void launch_on_cards(const std::vector<GroupedCall>& calls) {
  const std::map<int, Submissions> all = submissions_by_card(calls);
  if (all.empty()) return;
  for (const auto& entry : all) DeviceExecutor::require_one_launch(entry.second);
  try {
    if (calls.back().stage == 0) return launch_stage(all);
    for (auto first = calls.begin(); first != calls.end();) {
      const auto end = std::ranges::upper_bound(calls, first->stage, {}, &GroupedCall::stage);
      launch_stage(submissions_by_card({std::exchange(first, end), end}));
    }
  } catch (const std::exception&) {
    // Some cards may have started. They would wait for the rest, or pair with their next calls.
    for (const GroupedCall& each : calls) each.comm->abort();
    throw;
  }
}

/// Each rank goes on to its next stage by itself, since another's earlier stage may need that.
void run_on_host(const std::vector<GroupedCall>& calls) {
  std::vector<HostExecutor*> hosts;
  std::map<HostExecutor*, std::deque<const GroupedCall*>> later;
  for (const GroupedCall& each : calls) {
    HostExecutor* executor = each.comm->dispatcher().host_executor();
    if (executor == nullptr) continue;
    if (executor->idle() && !later.contains(executor)) hosts.push_back(executor);
    if (each.stage == 0) {
      executor->enqueue(each.job);
    } else {
      later[executor].push_back(&each);
    }
  }
  const auto start_next_stages = [&later] {
    for (auto& [executor, waiting] : later) {
      if (!executor->idle()) continue;
      for (const std::uint32_t stage = waiting.front()->stage;
           !waiting.empty() && waiting.front()->stage == stage; waiting.pop_front())
        executor->enqueue(waiting.front()->job);
    }
    std::erase_if(later, [](const auto& entry) { return entry.second.empty(); });
  };
  bool completed = true;
  do {
    start_next_stages();
    completed = drive(hosts, later.empty() ? IdleHook() : start_next_stages) && completed;
  } while (!later.empty());
  if (completed) return;
  std::optional<Error> cause;
  for (const GroupedCall& each : calls) keep_cause(cause, each.comm->failure());
  throw Error(cause.value());
}

/// Calls of one stage keep their order.
void order_by_stage(std::vector<GroupedCall>& calls) {
  if (std::ranges::is_sorted(calls, {}, &GroupedCall::stage)) return;
  std::multimap<std::uint32_t, GroupedCall> by_stage;
  for (const GroupedCall& each : calls) by_stage.emplace(each.stage, each);
  std::ranges::copy(by_stage | std::views::values, calls.begin());
}

void run_calls(std::vector<GroupedCall> calls) {
  for (const GroupedCall& each : calls) require_working(*each.comm);
  pair_messages_to_self(calls);
  resolve_aliasing(calls);
  const auto snapshots = add_snapshots(calls);
  order_by_stage(calls);
  launch_on_cards(calls);
  run_on_host(calls);
}

void abandon_group(const Error& cause) {
  spoil_group(cause);
  if (--group_depth == 0) open_group = {};
}

/// The group, if this was its outermost end.
std::optional<Group> close_group() {
  if (group_depth == 0) fail(ErrorCode::invalid_usage, "no group is open on this thread");
  ++open_group.section;
  if (--group_depth > 0) return std::nullopt;
  Group group = std::exchange(open_group, {});
  if (group.refusal) {
    fail(group.refusal->code(), "nothing in the group ran: {}", group.refusal->what());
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
  run_calls(std::move(group->calls));
  return group->goes_on;
}

double simulate_group() {
  double seconds = 0;
  std::map<const Comm*, double> by_rank;
  const Group group = close_group().value_or(Group{});
  for (const GroupedCall& each : group.calls) {
    seconds = std::max(seconds, by_rank[each.comm.get()] +=
                                each.comm->dispatcher().route_of(each.call).modelled_seconds);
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

void spoil_group(const Error& error) {
  if (group_depth > 0 && !open_group.refusal) open_group.refusal = error;
}

void submit(const std::shared_ptr<Comm>& comm, const Call& call, hip::Stream stream,
            const IdleHook& idle_hook) {
  // Preparing may open a queue, which a forked child must not try.
  if (comm->is_inherited()) require_working(*comm);
  Dispatcher& dispatcher = comm->dispatcher();
  const Job& job = dispatcher.prepare(call);
  require_working(*comm);
  stream = hip::plain_stream(stream);
  if (group_depth > 0) {
    open_group.calls.push_back({comm, call, job, stream, open_group.section});
  } else if (is_message(call.collective) && call.root == comm->rank()) {
    run_calls({{comm, call, job, stream}});
  } else if (HostExecutor* executor = dispatcher.host_executor()) {
    executor->enqueue(job);
    if (!drive({&executor, 1}, idle_hook)) require_working(*comm);
  } else if (dispatcher.device_executor()->offers_copies(job, stream)) {
    launch_on_cards({{comm, call, job, stream}});
  } else {
    const DeviceExecutor::Submission submission{dispatcher.device_executor(), comm, job, stream};
    DeviceExecutor::launch({&submission, 1});
  }
}

void submit_initialisation(std::function<void()> initialise, bool goes_on) {
  if (group_depth > 0) {
    open_group.initialisations.push_back(std::move(initialise));
    open_group.goes_on = open_group.goes_on || goes_on;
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
  std::vector<std::shared_ptr<Comm>> ranks(size);
  std::vector<std::function<void()>> tasks(size);
  for (int rank = 0; rank < size; ++rank) {
    tasks[rank] = [&, rank] {
      ranks[rank] = std::make_shared<Comm>(id, rank, size, cards[rank], settings);
    };
  }
  run_together(tasks);
  return ranks;
}

}  // namespace riser
