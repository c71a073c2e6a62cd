#include "ras/watchdog.hpp"

#include "base/error.hpp"
#include "base/last_error.hpp"
#include "base/log.hpp"
#include "base/shared_instance.hpp"
#include "base/shared_words.hpp"
#include "ras/ras_network.hpp"
#include "status/finding.hpp"

namespace riser {
namespace {

using Seconds = std::chrono::duration<double>;

/// The more tasks a process has, the more ticks its idle watchdogs skip. A rank's clock must still
/// advance five times a second.
constexpr std::size_t kTasksPerSkippedTick = 64;
constexpr std::size_t kMostSkippedTicks = 2;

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

/// How long a broken link waits for the status table to explain it. If the peer's whole node is
/// silent, the RAS network is about to say so, but it began to count up to a probe's interval
/// later.
double explanation_seconds(const StatusTable& table, int peer) {
  const bool is_silent = peer >= 0 && peer < table.size() &&
                         seconds_since(table.status(peer).heartbeat) > timeouts::kSilentNode;
  return (is_silent ? 2 : 1) * timeouts::kExplanation;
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
  task_.emplace(plane_->loop(), [this](std::vector<pollfd>&) { return watch(); });
  status().state = {Presence::joining, 0};
  on_abort_.emplace(options_.aborted, [this] { abort(); });
}

Watchdog::~Watchdog() {
  on_abort_.reset();
  {
    Lock lock(mutex_);
    depart({Presence::left, 0});
    await_goodbye(lock, timeouts::kExplanation + timeouts::kExitGoodbye);
  }
  at_exit_.clear();
  task_.reset();
}

void Watchdog::attach_ras_network(std::unique_ptr<RasNetwork> ras_network) {
  at_exit_.emplace_back(ExitStage::depart, [this](Timeout& timeout) {
    if (const Lock lock = lock_within(timeout.seconds()))
      depart({Presence::exited, static_cast<std::uint8_t>(AtExit::status())});
  });
  at_exit_.emplace_back(ExitStage::goodbye, [this](Timeout& timeout) {
    poll_until(0, [&] { return !is_saying_goodbye_ || timeout.passed(); });
  });
  const std::scoped_lock lock(mutex_);
  ras_network_ = std::move(ras_network);
  task_->wake();
}

void Watchdog::watch_processes() {
  const std::scoped_lock lock(mutex_);
  for (int peer = 0; peer < table().size(); ++peer) {
    const RankStatus& other = table().status(peer);
    if (other.state.load().presence != Presence::vacant && other.remote == 0) exit_reader_of(peer);
  }
}

void Watchdog::announce_child() {
  ++status().child_changes;
  task_->wake();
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
  wakeup_.wait_for(lock, Seconds(timeouts::kSendFailure),
                   [&] { return !ras_network_ || failure_sent_ || leaving_; });
  return copy_of(*failure_);
}

void Watchdog::report_link_failure(int peer, const Error& error) {
  const std::scoped_lock lock(link_failure_mutex_);
  if (!link_failure_) link_failure_.emplace(peer, copy_of(error), node_time());
  has_link_failure_ = true;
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
  idle_digest_.reset();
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
  ++status().revision;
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
  if (broken && !wakeup_.wait_for(lock, Seconds(timeouts::kExplanationWait),
                                  [&] { return failure_.has_value(); }))
    set_failure(diagnose().value_or(explain(*broken)));
}

Watchdog::Lock Watchdog::lock_within(double seconds) {
  Lock lock(mutex_, std::defer_lock);
  poll_until(seconds, [&] { return lock.try_lock(); });
  return lock;
}

void Watchdog::leave() noexcept {
  Lock lock(mutex_);
  depart({Presence::left, 0});
  await_goodbye(lock, timeouts::kLeaving);
}

void Watchdog::depart(RankState state) noexcept {
  if (leaving_) return;
  leaving_.emplace(timeouts::kExplanation);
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
  is_saying_goodbye_ = ras_network_ != nullptr;
  task_->wake();
  wakeup_.notify_all();
}

void Watchdog::await_goodbye(Lock& lock, double seconds) noexcept {
  wakeup_.wait_for(lock, Seconds(seconds), [&] { return !ras_network_; });
}

void Watchdog::check_barrier() {
  const std::uint64_t number = status().barriers_started;
  if (std::exchange(timed_barrier_, number) != number)
    barrier_timeout_ = Timeout(options_.timeout_seconds);
  if (number != status().barriers_finished && barrier_timeout_.passed()) {
    const std::scoped_lock lock(mutex_);
    set_failure(diagnose().value_or(time_out({rank(), std::nullopt, number})));
  }
  if (const auto error = failure()) throw Error(*error);
}

EventLoop::Clock::time_point Watchdog::watch() {
  const EventLoop& loop = plane_->loop();
  const Lock lock = lock_within(timeouts::kBusyWatchdog);
  if (!lock || status().state.load().presence == Presence::vacant)
    return loop.next_multiple(timeouts::kTick);
  if (leaving_) return stop_ras_network() ? EventLoop::kNever : loop.next_multiple(timeouts::kTick);

  if (EventLoop::Clock::now() >= next_tick_) {
    tick();
    const std::size_t skipped =
        idle_digest_ ? std::min(loop.task_count() / kTasksPerSkippedTick, kMostSkippedTicks) : 0;
    next_tick_ = loop.next_multiple(static_cast<double>(1 + skipped) * timeouts::kTick);
  }
  if (!ras_network_) return next_tick_;
  const bool is_urgent = failure_ && !failure_sent_;
  if (ras_network_->serve()) tick();
  if (is_urgent) {
    plane_->flush();
    failure_sent_ = true;
    wakeup_.notify_all();
  }
  return next_tick_;
}

bool Watchdog::stop_ras_network() {
  if (!ras_network_) return true;
  // This may be the last rank that can tell other nodes how a neighbour has just ended.
  if (!leaving_->passed()) {
    record_deaths();
    if (has_unexplained_death(table())) return false;
  }
  if (!ras_network_->leave()) return false;
  exit_readers_.clear();
  ras_network_.reset();
  plane_->flush();
  is_saying_goodbye_ = false;
  wakeup_.notify_all();
  return true;
}

void Watchdog::tick() {
  const double now = running_time_.seconds();
  publish(journal_.clock, to_ticks(now, device::detail::kRankTicksPerSecond));
  status().heartbeat = node_time();
  record_deaths();  // Even after a failure, for the survivors that shrink.
  if (failure_) {
    idle_digest_ = 0;
    return;
  }
  const Backlog backlog = executor_.backlog ? executor_.backlog() : Backlog{};
  // It is taken first, so that a change during the review is not lost.
  const std::uint64_t seen = digest(backlog);
  if (idle_digest_ == seen) return;
  idle_digest_.reset();
  if (!review(now, backlog)) idle_digest_ = seen;
}

/// The calls of this node's other ranks are left out. Of two that disagree, the later finds that.
std::uint64_t Watchdog::digest(const Backlog& backlog) const {
  std::uint64_t sum = 0;
  const auto add = [&](std::uint64_t word) { sum = (sum + word) * 0x9e37'79b9'7f4a'7c15; };
  add(observe(journal_.stop));
  add(backlog.has_unstarted ? 1 : 0);
  add(has_link_failure_ ? 1 : 0);
  add(status().barriers_started);
  for (std::uint32_t index = 0; index < OpSequence::count(table().size()); ++index)
    add(observe(journal_.log({index})->started));
  for (int peer = 0; peer < table().size(); ++peer) {
    const RankStatus& other = table().status(peer);
    add(std::bit_cast<std::uint16_t>(other.state.load()));
    add(other.revision);
  }
  return sum;
}

bool Watchdog::review(double now, const Backlog& backlog) {
  // A card's signature may land after its count, and the call then needs another review.
  const bool is_unsettled = std::ranges::any_of(latest_ops(table(), rank()), [&](const OpId& op) {
    return !is_finished(table(), op) || (op.sequence && !signature(table(), op));
  });
  if (!vanishing_ && has_vanished_rank(table())) vanishing_.emplace(timeouts::kLastMessages);
  if (vanishing_ && !vanishing_->passed()) return true;
  std::optional<Diagnosis> diagnosis = diagnose();
  const std::optional<LinkFailure> broken = diagnosis ? std::nullopt : link_failure();
  if (broken && seconds_since(broken->time) > explanation_seconds(table(), broken->peer))
    diagnosis = explain(*broken);
  if (const auto deadlock = diagnosis ? std::nullopt : stalls_.review(now, backlog))
    diagnosis = {*deadlock, *deadlock};
  if (diagnosis) {
    set_failure(*diagnosis);
    return false;
  }
  for (const auto& subscriber : subscribers_) subscriber();
  return is_unsettled || stalls_.has_open_calls() || backlog.has_unstarted || broken ||
         !subscribers_.empty();
}

ExitStatusReader& Watchdog::exit_reader_of(int peer) {
  std::shared_ptr<ExitStatusReader>& reader = exit_readers_[peer];
  const ProcessId& process = table().status(peer).process;
  if (!reader) reader = shared_instance<ExitStatusReader>(process, process, status().process);
  return *reader;
}

void Watchdog::record_deaths() {
  const std::uint64_t quiet_since = node_time() - to_ticks(timeouts::kQuiet, 1e9);
  for (int peer = 0; peer < table().size(); ++peer) {
    RankStatus& other = table().status(peer);
    RankState alive = other.state;
    if (!alive.is_active() || other.remote != 0) continue;
    std::optional<RankState> ended;
    if (died_unexplained(other)) {
      ended = exit_reader_of(peer).read();
    } else if (other.heartbeat < quiet_since) {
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
  ++status().revision;
  // No call may ever return a running rank's error. A joining one's always does.
  if (executor_.fault) announce_error(with_name(diagnosis.own.what()));
  stop_calls(diagnosis.own);
}

void Watchdog::stop_calls(const Error& error) {
  if (!failure_) failure_.emplace(error.code(), with_name(error.what()));
  set_stopped(journal_.stop);
  stalls_.withdraw();
  for (std::uint64_t* word : stop_words_) set_stopped(*word);
  if (ras_network_) task_->wake();
  wakeup_.notify_all();
}

std::string Watchdog::with_name(std::string_view text) const {
  return options_.name.empty() ? std::string(text)
                               : formatted("communicator \"{}\": {}", options_.name, text);
}

}  // namespace riser
