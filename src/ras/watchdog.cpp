#include "ras/watchdog.hpp"

#include "base/error.hpp"
#include "base/last_error.hpp"
#include "base/log.hpp"
#include "base/shared_words.hpp"
#include "base/threads.hpp"
#include "ras/exit_hook.hpp"
#include "ras/ras_network.hpp"
#include "status/finding.hpp"

namespace riser {
namespace {

constexpr std::chrono::duration<double> kTick(0.05);
constexpr double kQuietSeconds = 0.2;
/// How long the status table has to explain a broken connection, and how long if a caller waits.
constexpr double kExplanationSeconds = 1;
constexpr std::chrono::duration<double> kExplanationWait(0.6);
/// A caller may end its process as soon as it has an error, or has left.
constexpr std::chrono::duration<double> kSendFailureWait(0.1);
constexpr double kLeavingSeconds = 0.4;
/// A node that has vanished may have ended well, by _exit(). Calls get this long to end on what
/// it has sent.
constexpr double kLastMessagesSeconds = 1;

void set_stopped(std::uint64_t& word) {
  std::uint64_t running = 0;
  std::atomic_ref(word).compare_exchange_strong(running, Watchdog::kStopped);
}

bool has_unexplained_death(const StatusTable& table) {
  for (int rank = 0; rank < table.size(); ++rank) {
    if (died_unexplained(table.status(rank))) return true;
  }
  return false;
}

bool has_vanished_rank(const StatusTable& table) {
  for (int rank = 0; rank < table.size(); ++rank) {
    if (table.status(rank).state.load().presence == Presence::vanished) return true;
  }
  return false;
}

/// The text is copied, since ThreadSanitizer cannot follow how exceptions share theirs.
Error copy_of(const Error& error) { return {error.code(), error.what()}; }

}  // namespace

Watchdog::Watchdog(SharedStatusTable table, Options options)
    : table_(std::move(table)),
      options_(std::move(options)),
      journal_(table_->journal(rank())),
      stalls_(*table_, rank(), options_.timeout_seconds,
              [this](const std::string& text) { warn(text); }) {
  table_.allocate_journal(rank());
  status().process = this_process();
  status().name.set(options_.name);
  status().device.set(options_.device);
  status().heartbeat = node_time();
  status().barriers_started = 1;
  thread_ = start_thread("riser-watchdog", [this] { watch(); });
  {
    std::unique_lock lock(mutex_);
    wakeup_.wait(lock, [&] { return status().state.load().presence != Presence::vacant; });
  }
  on_abort_.emplace(options_.aborted, [this] { abort(); });
}

Watchdog::~Watchdog() {
  on_abort_.reset();
  depart({Presence::left, 0});
  if (thread_.joinable()) thread_.join();
  forget_at_exit(*this);
}

void Watchdog::attach_ras_network(std::unique_ptr<RasNetwork> ras_network) {
  depart_at_exit(*this);
  const std::scoped_lock lock(mutex_);
  ras_network_ = std::move(ras_network);
  wakeup_.notify_all();
}

void Watchdog::announce_child() {
  ++status().child_changes;
  const std::scoped_lock lock(mutex_);
  if (ras_network_) ras_network_->wake();
}

void Watchdog::start_running(Executor executor) {
  const std::scoped_lock lock(mutex_);
  executor_ = std::move(executor);
  if (!leaving_) status().state = {Presence::running, 0};
}

std::optional<Error> Watchdog::failure() {
  if (std::atomic_ref(journal_.stop).load(std::memory_order_acquire) == 0) return std::nullopt;
  std::unique_lock lock(mutex_);
  check_for_failure(lock);
  if (!failure_) {
    const Error stopped(ErrorCode::remote, formatted("rank {} was stopped", rank()));
    set_failure({stopped, stopped});
  }
  wakeup_.wait_for(lock, kSendFailureWait,
                   [&] { return !ras_network_ || failure_sent_ || leaving_; });
  return copy_of(*failure_);
}

void Watchdog::report_link_failure(int peer, const Error& error) {
  const std::scoped_lock lock(link_failure_mutex_);
  if (!link_failure_) link_failure_.emplace(peer, copy_of(error), node_time());
}

Watchdog::StopWord Watchdog::stop_on_failure(std::uint64_t& word) {
  const std::scoped_lock lock(mutex_);
  stop_words_.push_back(&word);
  if (failure_) set_stopped(word);
  return {&word, [this](std::uint64_t* known) {
            const std::scoped_lock again(mutex_);
            std::erase(stop_words_, known);
          }};
}

Watchdog::Subscription Watchdog::at_each_tick(std::function<void()> tick) {
  std::unique_lock lock(mutex_);
  const auto place = subscribers_.insert(subscribers_.end(), std::move(tick));
  lock.unlock();
  return {nullptr, [this, place](void*) {
            const std::scoped_lock again(mutex_);
            subscribers_.erase(place);
          }};
}

void Watchdog::warn(std::string_view text) const { log(LogLevel::warn, "{}", with_name(text)); }

void Watchdog::fail(const Error& error) {
  const std::scoped_lock lock(mutex_);
  set_failure(blame_self(error));
}

Diagnosis Watchdog::blame_self(const Error& error) const {
  // Ranks that cannot start share one cause. To one that runs, another's trouble is remote.
  const bool joining = status().state.load().presence == Presence::joining;
  return {error,
          {joining ? error.code() : ErrorCode::remote,
           error.code() == ErrorCode::remote ? error.what()
                                             : formatted("rank {}: {}", rank(), error.what())}};
}

void Watchdog::abort() {
  const std::scoped_lock lock(mutex_);
  if (failure_) return;
  for (const OpId& open : open_ops(table(), rank()))
    log(LogLevel::info, "rank {} is aborted in {}", rank(), describe(table(), open));
  status().failure.post(
      {ErrorCode::remote,
       formatted("rank {} (process {}) aborted the communicator", rank(), status().process.pid)});
  stop_calls(aborted_error(rank()));
}

std::optional<Error> Watchdog::check_now() {
  {
    std::unique_lock lock(mutex_);
    check_for_failure(lock);
  }
  return failure();
}

void Watchdog::check_for_failure(std::unique_lock<std::mutex>& lock) {
  if (const auto diagnosis = failure_ ? std::nullopt : diagnose()) set_failure(*diagnosis);
  const std::optional<LinkFailure> broken = failure_ ? std::nullopt : link_failure();
  if (broken && !wakeup_.wait_for(lock, kExplanationWait, [&] { return failure_.has_value(); }))
    set_failure(diagnose().value_or(explain(*broken)));
}

bool Watchdog::is_stuck() {
  for (const Deadline deadline(kLeavingSeconds); !deadline.passed();
       std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (std::unique_lock(mutex_, std::try_to_lock)) return false;
  }
  return true;
}

void Watchdog::leave() noexcept {
  depart({Presence::left, 0});
  await_goodbye(kLeavingSeconds);
  // A program may exit without destroying its communicator, and should leave no thread behind.
  std::unique_lock lock(mutex_);
  std::thread ending = ras_network_ ? std::thread() : std::move(thread_);
  lock.unlock();
  if (ending.joinable()) ending.join();
}

void Watchdog::depart(RankState state) noexcept {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(leaving_, true)) return;
  try {
    stop_calls({ErrorCode::invalid_usage,
                formatted("the communicator of rank {} was finalised or destroyed", rank())});
  } catch (const std::bad_alloc&) {
    set_stopped(journal_.stop);
  }
  executor_ = {};
  status().heartbeat = node_time();
  status().state = state;
  if (!ras_network_) exit_readers_.clear();
  wakeup_.notify_all();
}

void Watchdog::await_goodbye(double seconds) noexcept {
  std::unique_lock lock(mutex_);
  wakeup_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return !ras_network_; });
}

void Watchdog::begin_barrier() {
  if (const auto error = failure()) throw Error(*error);
  status().barriers_started = status().barriers_finished + 1;
}

void Watchdog::check_barrier() {
  if (!barrier_timeout_) barrier_timeout_.emplace(options_.timeout_seconds);
  if (barrier_timeout_->passed()) {
    const std::scoped_lock lock(mutex_);
    const OpId barrier{rank(), std::nullopt, status().barriers_started};
    set_failure(diagnose().value_or(time_out(barrier)));
  }
  if (const auto error = failure()) throw Error(*error);
}

void Watchdog::end_barrier() {
  barrier_timeout_.reset();
  if (status().barriers_finished == 0) {
    // All are attached now, and none can finish initialising before this is done.
    const std::scoped_lock lock(mutex_);
    for (int peer = 0; peer < table().size(); ++peer) {
      if (table().status(peer).remote == 0) exit_reader_of(peer);
    }
  }
  status().barriers_finished = status().barriers_started.load();
}

void Watchdog::watch() {
  const LivenessFutex liveness_futex(status());
  std::unique_lock lock(mutex_);
  status().state = {Presence::joining, 0};
  wakeup_.notify_all();
  while (!leaving_) {
    bool waited = false;
    try {
      tick();
      waited = serve_ras_network(lock);
    } catch (const std::exception&) {
      if (!lock) lock.lock();  // The next tick finds the same.
    }
    if (!waited) wakeup_.wait_for(lock, kTick);
  }
  if (ras_network_) stop_ras_network(lock);
}

bool Watchdog::serve_ras_network(std::unique_lock<std::mutex>& lock) {
  if (!ras_network_) return false;
  RasNetwork& ras_network = *ras_network_;
  const bool urgent = failure_ && !failure_sent_;
  lock.unlock();
  ras_network.serve(urgent ? 0 : kTick.count());
  lock.lock();
  if (urgent) {
    failure_sent_ = true;
    wakeup_.notify_all();
  }
  return true;
}

void Watchdog::stop_ras_network(std::unique_lock<std::mutex>& lock) {
  try {
    // This may be the last rank that can tell other nodes how a neighbour has just ended.
    for (const Deadline deadline(kExplanationSeconds);
         has_unexplained_death(table()) && !deadline.passed();
         wakeup_.wait_for(lock, std::chrono::milliseconds(5))) {
      record_deaths();
    }
  } catch (const std::exception&) {
    exit_readers_.clear();  // They then take it for killed.
  }
  exit_readers_.clear();
  RasNetwork& ras_network = *ras_network_;
  lock.unlock();
  ras_network.leave();
  lock.lock();
  ras_network_.reset();
  wakeup_.notify_all();
}

void Watchdog::tick() {
  const double now = running_time_.seconds();
  publish(journal_.clock, to_ticks(now, device::detail::kRankTicksPerSecond));
  status().heartbeat = node_time();
  record_deaths();  // Even after a failure, for the survivors that shrink.
  if (failure_) return;
  if (!vanishing_ && has_vanished_rank(table())) vanishing_.emplace(kLastMessagesSeconds);
  if (vanishing_ && !vanishing_->passed()) return;
  if (const auto diagnosis = diagnose()) return set_failure(*diagnosis);
  if (const auto broken = link_failure();
      broken && seconds_since(broken->time) > kExplanationSeconds)
    return set_failure(explain(*broken));
  if (const auto deadlock =
          stalls_.review(now, executor_.backlog ? executor_.backlog() : Backlog{}))
    return set_failure({*deadlock, *deadlock});
  for (const auto& subscriber : subscribers_) subscriber();
}

ExitStatusReader& Watchdog::exit_reader_of(int peer) {
  return exit_readers_.try_emplace(peer, table().status(peer).process, status().process)
      .first->second;
}

void Watchdog::record_deaths() {
  for (int peer = 0; peer < table().size(); ++peer) {
    RankStatus& other = table().status(peer);
    RankState alive = other.state;
    if (!alive.is_active() || other.remote != 0) continue;
    std::optional<RankState> ended;
    if (died_unexplained(other)) {
      ended = exit_reader_of(peer).read();
    } else if (seconds_since(other.heartbeat) > kQuietSeconds) {
      ended = exit_reader_of(peer).read_if_dumping();
    }
    if (ended) other.state.compare_exchange_strong(alive, *ended);
  }
}

/// Causes win over what may be their effects, and are looked for after them.
std::optional<Diagnosis> Watchdog::diagnose() const {
  const std::optional<Finding> fault = executor_.fault ? executor_.fault() : std::nullopt;
  std::optional<Diagnosis> absence = find_absence(table(), rank());
  if (has_unexplained_death(table())) absence.reset();

  if (const auto refusal = table().refusal().read()) return Diagnosis{*refusal, *refusal};
  if (fault && fault->kind == FaultKind::overlap) return blame_self(overlap_error(rank()));
  if (fault && fault->kind == FaultKind::stalled_copy) {
    return blame_self(
        {ErrorCode::hip, formatted("a copy engine has stalled for half of RISER_TIMEOUT in {}. "
                                   "RISER_COPY_ENGINE_FROM=never does without them",
                                   describe(fault->mine, fault->sequence))});
  }
  if (auto diagnosis = find_mismatch(table(), rank())) return diagnosis;
  if (fault && fault->kind == FaultKind::mismatch) return mismatch(rank(), *fault);
  if (auto diagnosis = find_reported_mismatch(table(), rank())) return diagnosis;
  if (auto diagnosis = find_killed_rank(table())) return diagnosis;
  if (!fault || fault->kind != FaultKind::timeout) return absence;
  for (const OpId& open : open_ops(table(), rank())) {
    if (open.sequence == fault->sequence) return time_out(open);
  }
  const Error error = timeout_error(rank(), *fault, options_.timeout_seconds);
  return Diagnosis{error, error};
}

std::optional<Watchdog::LinkFailure> Watchdog::link_failure() {
  const std::optional<Finding> fault = executor_.fault ? executor_.fault() : std::nullopt;
  if (fault && fault->kind == FaultKind::hung_up)
    report_link_failure(fault->peer, hung_up_error(rank(), *fault));
  const std::scoped_lock lock(link_failure_mutex_);
  if (!link_failure_) return std::nullopt;
  return LinkFailure{link_failure_->peer, copy_of(link_failure_->error), link_failure_->time};
}

Diagnosis Watchdog::explain(const LinkFailure& link_failure) const {
  const Error& error = link_failure.error;
  if (link_failure.peer < 0 || link_failure.peer >= table().size()) return blame_self(error);
  if (const auto reason = reason_for_absence(table(), link_failure.peer))
    return {{reason->code(), formatted("{}; so {}", reason->what(), error.what())}, *reason};
  return blame_self(error);
}

Diagnosis Watchdog::time_out(const OpId& stalled) const {
  const Error error(
      ErrorCode::remote,
      formatted("rank {} waited {} s (RISER_TIMEOUT) in {}: {}", rank(), options_.timeout_seconds,
                describe(table(), stalled), blame(table(), stalled)));
  return {error, error};
}

void Watchdog::set_failure(const Diagnosis& diagnosis) {
  if (failure_) return;
  status().mismatched_call = diagnosis.mismatched_call;
  status().failure.post(diagnosis.for_peers);
  // No call may ever return a running rank's error. A joining one's always does.
  if (executor_.fault) announce_error(with_name(diagnosis.own.what()));
  stop_calls(diagnosis.own);
}

void Watchdog::stop_calls(const Error& error) {
  if (!failure_) failure_.emplace(error.code(), with_name(error.what()));
  set_stopped(journal_.stop);
  stalls_.withdraw();
  for (std::uint64_t* word : stop_words_) set_stopped(*word);
  if (ras_network_) ras_network_->wake();
  wakeup_.notify_all();
}

std::string Watchdog::with_name(std::string_view text) const {
  return options_.name.empty() ? std::string(text)
                               : formatted("communicator \"{}\": {}", options_.name, text);
}

}  // namespace riser
