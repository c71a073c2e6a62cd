#include "watch/watchdog.hpp"

#include "base/error.hpp"
#include "base/last_error.hpp"
#include "base/log.hpp"
#include "base/shared_words.hpp"
#include "base/threads.hpp"
#include "exec/call.hpp"
#include "watch/envoy.hpp"
#include "watch/last_words.hpp"

namespace riser {
namespace {

constexpr std::chrono::duration<double> kTick(0.05);
constexpr double kQuietSeconds = 0.2;
/// How long the board has to explain a broken connection, and how long if a caller is waiting.
constexpr double kSuspicionSeconds = 1;
constexpr std::chrono::duration<double> kExplanationWait(0.6);
/// A caller may end its process as soon as it has an error, or has left.
constexpr std::chrono::duration<double> kTellingWait(0.1);
constexpr double kLeavingSeconds = 0.4;
/// A node that has vanished may have ended well, by _exit(). Calls get this long to end on what
/// it has sent.
constexpr double kLastMessagesSeconds = 1;

void set_stopped(std::uint64_t& word) {
  std::uint64_t running = 0;
  std::atomic_ref(word).compare_exchange_strong(running, Watchdog::kStopped);
}

bool has_unexplained_death(const Board& board) {
  for (int rank = 0; rank < board.size(); ++rank) {
    if (died_unexplained(board.seat(rank))) return true;
  }
  return false;
}

bool has_vanished_rank(const Board& board) {
  for (int rank = 0; rank < board.size(); ++rank) {
    if (board.seat(rank).standing.load().presence == Presence::vanished) return true;
  }
  return false;
}

/// The text is copied, since ThreadSanitizer cannot follow how exceptions share theirs.
Error copy_of(const Error& error) { return {error.code(), error.what()}; }

}  // namespace

Watchdog::Watchdog(SharedBoard board, Options options)
    : board_(std::move(board)),
      options_(std::move(options)),
      journal_(board_->journal(rank())),
      stalls_(*board_, rank(), options_.timeout_seconds,
              [this](const std::string& text) { warn(text); }) {
  board_.allocate_journal(rank());
  seat().process = this_process();
  seat().name.set(options_.name);
  seat().device.set(options_.device);
  seat().heartbeat = board_time();
  seat().meetings_started = 1;
  thread_ = start_thread("riser-watchdog", [this] { watch(); });
  {
    std::unique_lock lock(mutex_);
    wakeup_.wait(lock, [&] { return seat().standing.load().presence != Presence::vacant; });
  }
  on_abort_.emplace(options_.aborted, [this] { abort(); });
}

Watchdog::~Watchdog() {
  on_abort_.reset();
  depart({Presence::left, 0});
  if (thread_.joinable()) thread_.join();
  forget_at_exit(*this);
}

void Watchdog::employ(std::unique_ptr<Envoy> envoy) {
  depart_at_exit(*this);
  const std::scoped_lock lock(mutex_);
  envoy_ = std::move(envoy);
  wakeup_.notify_all();
}

void Watchdog::announce_child() {
  ++seat().child_changes;
  const std::scoped_lock lock(mutex_);
  if (envoy_) envoy_->wake();
}

void Watchdog::start_running(Executor executor) {
  const std::scoped_lock lock(mutex_);
  executor_ = std::move(executor);
  if (!leaving_) seat().standing = {Presence::running, 0};
}

std::optional<Error> Watchdog::failure() {
  if (std::atomic_ref(journal_.stop).load(std::memory_order_acquire) == 0) return std::nullopt;
  std::unique_lock lock(mutex_);
  inquire(lock);
  if (!failure_) {
    const Error stopped(ErrorCode::remote, formatted("rank {} was stopped", rank()));
    settle({stopped, stopped});
  }
  wakeup_.wait_for(lock, kTellingWait, [&] { return !envoy_ || failure_told_ || leaving_; });
  return copy_of(*failure_);
}

void Watchdog::suspect(int peer, const Error& error) {
  const std::scoped_lock lock(suspicion_mutex_);
  if (!suspicion_) suspicion_.emplace(peer, copy_of(error), board_time());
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
  settle(blame_self(error));
}

Diagnosis Watchdog::blame_self(const Error& error) const {
  // Ranks that cannot start share one cause. To one that runs, another's trouble is remote.
  const bool joining = seat().standing.load().presence == Presence::joining;
  return {error,
          {joining ? error.code() : ErrorCode::remote,
           error.code() == ErrorCode::remote ? error.what()
                                             : formatted("rank {}: {}", rank(), error.what())}};
}

void Watchdog::abort() {
  const std::scoped_lock lock(mutex_);
  if (failure_) return;
  for (const Engagement& open : open_engagements(board(), rank()))
    log(LogLevel::info, "rank {} is aborted in {}", rank(), describe(board(), open));
  seat().failure.post({ErrorCode::remote, formatted("rank {} (process {}) aborted the communicator",
                                                    rank(), seat().process.pid)});
  stop_calls(aborted_error(rank()));
}

std::optional<Error> Watchdog::examine() {
  {
    std::unique_lock lock(mutex_);
    inquire(lock);
  }
  return failure();
}

void Watchdog::inquire(std::unique_lock<std::mutex>& lock) {
  if (const auto diagnosis = failure_ ? std::nullopt : diagnose()) settle(*diagnosis);
  const std::optional<Suspicion> doubt = failure_ ? std::nullopt : suspicion();
  if (doubt && !wakeup_.wait_for(lock, kExplanationWait, [&] { return failure_.has_value(); }))
    settle(diagnose().value_or(conclude(*doubt)));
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
  await_farewell(kLeavingSeconds);
  // A program may exit without destroying its communicator, and should leave no thread behind.
  std::unique_lock lock(mutex_);
  std::thread ending = envoy_ ? std::thread() : std::move(thread_);
  lock.unlock();
  if (ending.joinable()) ending.join();
}

void Watchdog::depart(Standing standing) noexcept {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(leaving_, true)) return;
  try {
    stop_calls({ErrorCode::invalid_usage,
                formatted("the communicator of rank {} was finalised or destroyed", rank())});
  } catch (const std::bad_alloc&) {
    set_stopped(journal_.stop);
  }
  executor_ = {};
  seat().heartbeat = board_time();
  seat().standing = standing;
  if (!envoy_) coroners_.clear();
  wakeup_.notify_all();
}

void Watchdog::await_farewell(double seconds) noexcept {
  std::unique_lock lock(mutex_);
  wakeup_.wait_for(lock, std::chrono::duration<double>(seconds), [&] { return !envoy_; });
}

void Watchdog::begin_meeting() {
  if (const auto error = failure()) throw Error(*error);
  seat().meetings_started = seat().meetings_finished + 1;
}

void Watchdog::check_meeting() {
  if (!meeting_timeout_) meeting_timeout_.emplace(options_.timeout_seconds);
  if (meeting_timeout_->passed()) {
    const std::scoped_lock lock(mutex_);
    const Engagement meeting{rank(), std::nullopt, seat().meetings_started};
    settle(diagnose().value_or(time_out(meeting)));
  }
  if (const auto error = failure()) throw Error(*error);
}

void Watchdog::end_meeting() {
  meeting_timeout_.reset();
  if (seat().meetings_finished == 0) {
    // All are seated now, and none can finish initialising before this is done.
    const std::scoped_lock lock(mutex_);
    for (int peer = 0; peer < board().size(); ++peer) {
      if (board().seat(peer).remote == 0) coroner_of(peer);
    }
  }
  seat().meetings_finished = seat().meetings_started.load();
}

void Watchdog::watch() {
  const Lifeline lifeline(seat());
  std::unique_lock lock(mutex_);
  seat().standing = {Presence::joining, 0};
  wakeup_.notify_all();
  while (!leaving_) {
    bool rested = false;
    try {
      tick();
      rested = serve_envoy(lock);
    } catch (const std::exception&) {
      if (!lock) lock.lock();  // The next tick finds the same.
    }
    if (!rested) wakeup_.wait_for(lock, kTick);
  }
  if (envoy_) dismiss_envoy(lock);
}

bool Watchdog::serve_envoy(std::unique_lock<std::mutex>& lock) {
  if (!envoy_) return false;
  Envoy& envoy = *envoy_;
  const bool urgent = failure_ && !failure_told_;
  lock.unlock();
  envoy.serve(urgent ? 0 : kTick.count());
  lock.lock();
  if (urgent) {
    failure_told_ = true;
    wakeup_.notify_all();
  }
  return true;
}

void Watchdog::dismiss_envoy(std::unique_lock<std::mutex>& lock) {
  try {
    // This may be the last rank that can tell other nodes how a neighbour has just ended.
    for (const Deadline deadline(kSuspicionSeconds);
         has_unexplained_death(board()) && !deadline.passed();
         wakeup_.wait_for(lock, std::chrono::milliseconds(5))) {
      record_deaths();
    }
  } catch (const std::exception&) {
    coroners_.clear();  // They then take it for killed.
  }
  coroners_.clear();
  Envoy& envoy = *envoy_;
  lock.unlock();
  envoy.take_leave();
  lock.lock();
  envoy_.reset();
  wakeup_.notify_all();
}

void Watchdog::tick() {
  const double now = running_time_.seconds();
  publish(journal_.clock, to_ticks(now, device::detail::kRankTicksPerSecond));
  seat().heartbeat = board_time();
  record_deaths();  // Even after a failure, for the survivors that shrink.
  if (failure_) return;
  if (!vanishing_ && has_vanished_rank(board())) vanishing_.emplace(kLastMessagesSeconds);
  if (vanishing_ && !vanishing_->passed()) return;
  if (const auto diagnosis = diagnose()) return settle(*diagnosis);
  if (const auto doubt = suspicion(); doubt && seconds_since(doubt->time) > kSuspicionSeconds)
    return settle(conclude(*doubt));
  if (const auto deadlock =
          stalls_.review(now, executor_.backlog ? executor_.backlog() : Backlog{}))
    return settle({*deadlock, *deadlock});
  for (const auto& subscriber : subscribers_) subscriber();
}

Coroner& Watchdog::coroner_of(int peer) {
  return coroners_.try_emplace(peer, board().seat(peer).process, seat().process).first->second;
}

void Watchdog::record_deaths() {
  for (int peer = 0; peer < board().size(); ++peer) {
    Seat& other = board().seat(peer);
    Standing alive = other.standing;
    if (!alive.attends() || other.remote != 0) continue;
    std::optional<Standing> verdict;
    if (died_unexplained(other)) {
      verdict = coroner_of(peer).verdict();
    } else if (seconds_since(other.heartbeat) > kQuietSeconds) {
      verdict = coroner_of(peer).early_verdict();
    }
    if (verdict) other.standing.compare_exchange_strong(alive, *verdict);
  }
}

/// Causes win over what may be their effects, and are looked for after them.
std::optional<Diagnosis> Watchdog::diagnose() const {
  const std::optional<Finding> fault = executor_.fault ? executor_.fault() : std::nullopt;
  std::optional<Diagnosis> desertion = find_desertion(board(), rank());
  if (has_unexplained_death(board())) desertion.reset();

  if (const auto refusal = board().refusal().read()) return Diagnosis{*refusal, *refusal};
  if (fault && fault->kind == FaultKind::overlap) return blame_self(overlap_error(rank()));
  if (fault && fault->kind == FaultKind::stalled_copy) {
    return blame_self(
        {ErrorCode::hip, formatted("a copy engine has stalled for half of RISER_TIMEOUT in {}. "
                                   "RISER_COPY_ENGINE_FROM=never does without them",
                                   describe(fault->mine, fault->sequence))});
  }
  if (auto diagnosis = find_mismatch(board(), rank())) return diagnosis;
  if (fault && fault->kind == FaultKind::mismatch) return mismatch(rank(), *fault);
  if (auto diagnosis = find_dispute(board(), rank())) return diagnosis;
  if (auto diagnosis = find_killing(board())) return diagnosis;
  if (!fault || fault->kind != FaultKind::timeout) return desertion;
  for (const Engagement& open : open_engagements(board(), rank())) {
    if (open.sequence == fault->sequence) return time_out(open);
  }
  const Error error = timeout_error(rank(), *fault, options_.timeout_seconds);
  return Diagnosis{error, error};
}

std::optional<Watchdog::Suspicion> Watchdog::suspicion() {
  const std::optional<Finding> fault = executor_.fault ? executor_.fault() : std::nullopt;
  if (fault && fault->kind == FaultKind::hung_up)
    suspect(fault->peer, hung_up_error(rank(), *fault));
  const std::scoped_lock lock(suspicion_mutex_);
  if (!suspicion_) return std::nullopt;
  return Suspicion{suspicion_->peer, copy_of(suspicion_->error), suspicion_->time};
}

Diagnosis Watchdog::conclude(const Suspicion& suspicion) const {
  const Error& error = suspicion.error;
  if (suspicion.peer < 0 || suspicion.peer >= board().size()) return blame_self(error);
  if (const auto reason = reason_for_absence(board(), suspicion.peer))
    return {{reason->code(), formatted("{}; so {}", reason->what(), error.what())}, *reason};
  return blame_self(error);
}

Diagnosis Watchdog::time_out(const Engagement& stalled) const {
  const Error error(
      ErrorCode::remote,
      formatted("rank {} waited {} s (RISER_TIMEOUT) in {}: {}", rank(), options_.timeout_seconds,
                describe(board(), stalled), blame(board(), stalled)));
  return {error, error};
}

void Watchdog::settle(const Diagnosis& diagnosis) {
  if (failure_) return;
  seat().disputed_call = diagnosis.disputed_call;
  seat().failure.post(diagnosis.for_peers);
  // No call may ever return a running rank's error. A joining one's always does.
  if (executor_.fault) announce_error(with_name(diagnosis.own.what()));
  stop_calls(diagnosis.own);
}

void Watchdog::stop_calls(const Error& error) {
  if (!failure_) failure_.emplace(error.code(), with_name(error.what()));
  set_stopped(journal_.stop);
  stalls_.withdraw();
  for (std::uint64_t* word : stop_words_) set_stopped(*word);
  if (envoy_) envoy_->wake();
  wakeup_.notify_all();
}

std::string Watchdog::with_name(std::string_view text) const {
  return options_.name.empty() ? std::string(text)
                               : formatted("communicator \"{}\": {}", options_.name, text);
}

}  // namespace riser
