#include "api/torch/progress_thread.hpp"

#include <algorithm>
#include <array>
#include <future>

#include "api/torch/members.hpp"
#include "api/torch/runner.hpp"
#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "base/fork.hpp"
#include "base/threads.hpp"
#include "base/timeouts.hpp"
#include "comm/split.hpp"

namespace riser::pytorch {
namespace {

using namespace std::chrono_literals;

constexpr auto kPollingTime = 500us;
constexpr auto kWaitInterval = 2ms;
constexpr auto kLongestIdle = 1s;

struct Registry {
  std::mutex mutex;
  std::vector<std::weak_ptr<ProgressThread>> all;
  std::weak_ptr<ProgressThread> default_group;
};

thread_local bool driving_here = false;

/// A start that fails early knows only a process, as when its id is stale. If the default group
/// shows which rank has gone and how, this throws the error with that.
void add_departure(const Error& error, std::span<const int> members) {
  try {
    ProgressThread::require_members(members, 0);
  } catch (const Error& departure) {
    if (std::string_view(error.what()).find(departure.what()) == std::string_view::npos)
      fail(error.code(), "{}; {}", error.what(), departure.what());
  }
}

/// `decline` tells the other ranks of a bad setting.
Settings settings_for(const ProgressThread::Membership& membership,
                      const std::function<void(const Error&)>& decline) {
  try {
    Settings settings = Settings::from_environment();
    settings.timeout_seconds = membership.timeout_seconds;
    return settings;
  } catch (const Error& error) {
    decline(error);
    throw;
  }
}

std::shared_ptr<Comm> join_on_host(const ProgressThread::Membership& membership,
                                   const std::stop_token& aborted) {
  constexpr std::size_t kBytes = JobId::kEncodedBytes;
  if (membership.id.size() != kBytes)
    fail(ErrorCode::invalid_argument, "the id has {} bytes, not {}", membership.id.size(), kBytes);
  const JobId id = JobId::decode(std::as_bytes(std::span(membership.id)).first<kBytes>());
  const Origin origin{.name = membership.name,
                      .aborted = aborted,
                      .check_parent = [members = membership.members, since = node_time()] {
                        ProgressThread::require_members(members, seconds_since(since));
                      }};
  const Settings settings = settings_for(membership, [&](const Error& error) {
    cancel_join(id, membership.rank, origin.caller, error);
  });
  try {
    return std::make_shared<Comm>(id, membership.rank, membership.size, std::nullopt, settings,
                                  origin);
  } catch (const Error& error) {
    add_departure(error, membership.members);
    throw;
  }
}

}  // namespace

std::string ProgressThread::new_id() {
  const DefaultFloatMode mode;
  std::array<std::byte, JobId::kEncodedBytes> bytes{};
  JobId::create_open().encode(bytes);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::shared_ptr<ProgressThread> ProgressThread::join(const Membership& membership,
                                                     const std::function<void()>& on_wait) {
  return start(membership, std::bind_front(join_on_host, membership), on_wait);
}

std::shared_ptr<ProgressThread> ProgressThread::join_child(const Membership& membership,
                                                           const std::vector<int>& ranks,
                                                           const std::function<void()>& on_wait) {
  require_own_process();
  const std::scoped_lock making(child_mutex_);
  Lock lock(mutex_);
  require_open();
  const std::shared_ptr<Comm> parent = comm_;
  lock.unlock();
  const auto make_comm = [&](const std::stop_token& aborted) {
    const Settings settings =
        settings_for(membership, [&](const Error& error) { decline_child(*parent, error); });
    return subset(*parent, ranks, settings, {.name = membership.name, .aborted = aborted});
  };
  return start(membership, make_comm, on_wait);
}

std::shared_ptr<ProgressThread> ProgressThread::start(const Membership& membership,
                                                      const MakeComm& make_comm,
                                                      const std::function<void()>& on_wait) {
  const DefaultFloatMode mode;
  std::stop_source cancellation;
  std::packaged_task<std::shared_ptr<ProgressThread>()> task([&] {
    // A forked child lacks the threads that its copy would wait for.
    return std::shared_ptr<ProgressThread>(new ProgressThread(make_comm(cancellation.get_token())),
                                           [](ProgressThread* made) {
                                             if (!made->is_inherited()) delete made;
                                           });
  });
  std::future<std::shared_ptr<ProgressThread>> started = task.get_future();
  std::thread starter = start_thread("riser-start", std::ref(task));
  try {
    do {
      on_wait();
    } while (started.wait_for(kWaitInterval) != std::future_status::ready);
  } catch (...) {
    cancellation.request_stop();
    starter.join();
    throw;
  }
  starter.join();
  std::shared_ptr<ProgressThread> thread = started.get();

  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.all, std::mem_fn(&std::weak_ptr<ProgressThread>::expired));
  registry.all.push_back(thread);
  if (membership.members.empty()) registry.default_group = thread;
  return thread;
}

void ProgressThread::require_members(std::span<const int> members, double waited_seconds) {
  if (members.empty()) return;
  auto& registry = process_wide<Registry>();
  Lock lock(registry.mutex);
  const std::shared_ptr<ProgressThread> world = registry.default_group.lock();
  lock.unlock();
  if (!world) return;
  const DefaultFloatMode mode;
  const Lock world_lock(world->mutex_);
  if (const Comm* comm = world->comm_.get()) {
    require_members_alive(comm->watchdog().table(), comm->rank(), members, waited_seconds);
  }
}

void ProgressThread::drain_all(bool waits_for_peers) {
  const DefaultFloatMode mode;
  auto& registry = process_wide<Registry>();
  const std::scoped_lock lock(registry.mutex);
  std::vector<std::shared_ptr<ProgressThread>> live;
  for (const std::weak_ptr<ProgressThread>& known : registry.all) {
    if (auto thread = known.lock()) live.push_back(std::move(thread));
  }
  for (const auto& thread : live) thread->is_exiting_ = true;
  const auto any = [&](auto test) { return std::ranges::any_of(live, test); };
  for (Deadline deadline(timeouts::kExitOperations); any(&ProgressThread::is_busy);
       std::this_thread::sleep_for(kWaitInterval)) {
    if (!deadline.passed()) {
      if (waits_for_peers && any(&ProgressThread::owes_peers) &&
          !any(&ProgressThread::holds_up_a_peer))
        deadline = Deadline(timeouts::kExitOperations);
      continue;
    }
    for (const auto& thread : live) {
      if (thread->is_busy()) thread->abort();
    }
  }
}

bool ProgressThread::is_driving_here() { return driving_here; }

ProgressThread::ProgressThread(std::shared_ptr<Comm> comm)
    : generation_(fork_generation()),
      comm_(std::move(comm)),
      runner_(std::make_unique<Runner>(*comm_)),
      open_work_(comm_->message_chunk_bytes()) {}

ProgressThread::~ProgressThread() { close(); }

void ProgressThread::submit(Operation operation, bool will_drive) {
  require_own_process();
  const Lock lock(mutex_);
  require_open();
  if (!driving_ && !will_drive) wake_own_thread();
  open_work_.add(operation);
  inbox_.push_back(std::move(operation));
  if (driving_) runner_->executor().doorbell().ring();
}

void ProgressThread::drive(const std::atomic<bool>& ended) {
  require_own_process();
  const DefaultFloatMode mode;
  Lock lock(mutex_);
  if (!driving_ && !closed_) run_as_driver(lock, [&] { return ended || closed_; });
}

void ProgressThread::abort() {
  if (is_inherited()) return;
  const DefaultFloatMode mode;
  const Lock lock(mutex_);
  if (comm_) comm_->abort();
}

void ProgressThread::close() {
  if (is_inherited()) return;
  const DefaultFloatMode mode;
  std::call_once(closing_, [&] {
    Lock lock(mutex_);
    closed_ = true;
    lock.unlock();
    driver_is_free_.notify_all();
    if (thread_.joinable()) thread_.join();

    lock.lock();
    driver_is_free_.wait(lock, [&] { return !driving_; });
    runner_->begin_closing();
    run_as_driver(lock, [&] { return !runner_->owes_peers(); });
    const std::shared_ptr<Comm> comm = std::move(comm_);
    const std::unique_ptr<Runner> runner = std::move(runner_);
    unfinished_ = false;
    lock.unlock();
    runner->fail_all(comm->close().value_or(
        Error(ErrorCode::invalid_usage, "the process group was destroyed before a message came")));
  });
}

bool ProgressThread::is_inherited() const { return generation_ != fork_generation(); }

void ProgressThread::require_own_process() const {
  if (!is_inherited()) return;
  fail(ErrorCode::invalid_usage,
       "the process group belongs to the process that this one was forked from");
}

void ProgressThread::require_open() const {
  if (closed_) fail(ErrorCode::invalid_usage, "the process group has been destroyed");
}

bool ProgressThread::is_busy() {
  const Lock lock(mutex_);
  return driving_ || has_work();
}

bool ProgressThread::holds_up_a_peer() {
  const Lock lock(mutex_);
  if (!comm_) return false;
  const StatusTable& table = comm_->watchdog().table();
  for (int peer = 0; peer < table.size(); ++peer) {
    if (is_out(table.status(peer))) continue;
    for (const OpId& open : open_ops(table, peer)) {
      // The status table shows only the first of the collectives that this rank has made.
      if (open.sequence == OpSequence::collectives() && has_collectives_) continue;
      if (std::ranges::count(awaited(table, open), comm_->rank(), &OpId::rank) != 0) return true;
    }
  }
  return false;
}

void ProgressThread::wake_own_thread() {
  if (is_serving_) return driver_is_free_.notify_all();
  if (thread_.joinable()) thread_.join();
  thread_ = start_thread("riser-torch", [this] { serve(); });
  is_serving_ = true;
}

void ProgressThread::serve() {
  const DefaultFloatMode mode;
  const auto is_wanted = [&] { return closed_ || (!driving_ && has_work()); };
  Lock lock(mutex_);
  while (driver_is_free_.wait_for(lock, kLongestIdle, is_wanted) && !closed_)
    run_as_driver(lock, [&] { return closed_.load(); });
  is_serving_ = false;
}

void ProgressThread::run_as_driver(Lock& lock, const Enough& enough) {
  driving_ = driving_here = true;
  lock.unlock();
  try {
    drive_until(enough);
  } catch (const std::exception&) {
    const Error error = current_error();
    comm_->watchdog().fail(error);
    runner_->fail_all(comm_->failure().value_or(error));
  }
  lock.lock();
  driving_ = driving_here = false;
  unfinished_ = !runner_->idle();
  if (!unfinished_) owes_peers_ = has_collectives_ = false;
  if (closed_) return driver_is_free_.notify_all();
  try {
    if (has_work()) wake_own_thread();
  } catch (const std::exception&) {
    // Nobody else would end what is left.
    comm_->watchdog().fail(current_error());
    run_as_driver(lock, [] { return false; });
  }
}

void ProgressThread::drive_until(const Enough& enough) {
  HostExecutor& executor = runner_->executor();
  const WaitHook keeps_going = [&] {
    admit();
    if (is_exiting_) runner_->begin_closing();
    runner_->poll();
    if (is_exiting_) {
      owes_peers_ = runner_->owes_peers();
      has_collectives_ = runner_->has_collectives();
    }
    return !runner_->idle() && !enough();
  };
  while (keeps_going()) {
    if (!executor.idle()) {
      executor.wait(keeps_going);
      continue;
    }
    // All that is left is a receive whose sender is not known yet.
    executor.doorbell().arm();
    executor.doorbell().sleep(kPollingTime);
    executor.doorbell().disarm();
  }
}

void ProgressThread::admit() {
  const Lock lock(mutex_);
  for (Operation& operation : inbox_) runner_->add(std::move(operation));
  inbox_.clear();
}

}  // namespace riser::pytorch
