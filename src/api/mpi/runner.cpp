#include "api/mpi/runner.hpp"

#include <sched.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/float_mode.hpp"
#include "collectives/shape.hpp"
#include "comm/comm.hpp"
#include "exec/host/host_executor.hpp"

namespace riser::mpi {
namespace {

/// A peer that is in the same call frees a slot sooner than this.
constexpr double kRunAheadSeconds = 50e-6;
/// A look at the own queues between any two would delay MPI's messages.
constexpr int kProgressesAtOnce = 4;
/// Beyond this, a rank that runs ahead waits.
constexpr std::uint64_t kMostCopiedBytes = 64 << 20;
/// Ranks that answer each other at once must still return to their programs.
constexpr int kMostStagesAtOnce = 16;

std::uint64_t input_bytes(const Call& call, const Comm& comm) {
  const bool is_root = comm.rank() == call.root;
  return call.block_bytes() * shape_of(call.collective).input_blocks(comm.size(), is_root);
}

bool root_keeps_a_block(const Call& call) {
  return call.collective == Collective::broadcast || call.collective == Collective::scatter;
}

/// Whether all that the rank gets is its own input.
bool only_sends(const Call& call, const Comm& comm) {
  const bool is_root = comm.rank() == call.root;
  return call.count == 0 || (is_root && root_keeps_a_block(call)) ||
         shape_of(call.collective).output_blocks(comm.size(), is_root) == 0;
}

}  // namespace

/// What is left of a stage that only sends, on copies of its inputs.
class Runner::CopiedStage final : public Operation {
 public:
  CopiedStage(Stage stage, bool is_submitted, Runner& runner)
      : runner_(runner), calls_(stage.size()), inputs_(stage.size()) {
    for (std::size_t index = 0; index < calls_.size(); ++index) {
      Call& call = calls_[index].call = stage[index].call;
      const auto* input = static_cast<const std::byte*>(call.input);
      std::vector<std::byte>& copy = inputs_[index];
      copy.assign(input, input + input_bytes(call, runner.comm()));
      bytes_ += sizeof(StageCall) + copy.size();

      std::byte* own_block = nullptr;
      if (call.count != 0 && root_keeps_a_block(call)) {
        const std::uint64_t offset =
            -shape_of(call.collective).in_place_shift(call.root) * call.block_bytes();
        own_block = copy.data() + offset;
        if (call.output != input + offset) std::memcpy(call.output, own_block, call.block_bytes());
      }
      call.input = copy.data();
      call.output = own_block;
      if (is_submitted) runner.executor_.move_buffers(call.sequence(), copy.data(), own_block);
    }
    if (!is_submitted) left_ = calls_;
    runner_.copied_bytes_ += bytes_;
  }

  Stage next_stage() override { return std::exchange(left_, {}); }
  /// An error stays with the communicator, for its next call.
  void complete(const Error* /*error*/) override { runner_.copied_bytes_ -= bytes_; }
  [[nodiscard]] bool needs_mpi() const override { return false; }

 private:
  Runner& runner_;
  std::vector<StageCall> calls_;
  Stage left_;
  std::vector<std::vector<std::byte>> inputs_;
  std::uint64_t bytes_ = sizeof(CopiedStage);
  BackgroundScope background_;
};

Runner::Runner(std::shared_ptr<Comm> comm)
    : comm_(std::move(comm)), executor_(static_cast<HostExecutor&>(comm_->executor())) {
  executor_.never_sleep();
}

[[gnu::noinline]] const Job& Runner::prepare(StageCall& each) {
  return each.job.emplace(comm_->prepare(each.call));
}

[[gnu::always_inline, gnu::flatten]] inline void Runner::submit(Stage stage) {
  comm_->require_working();
  for (StageCall& each : stage) {
    // Even reading the mode would be a tenth of such a call's time.
    if (each.job && HostExecutor::starts_without_floats(*each.job)) {
      executor_.start(*each.job);
    } else {
      const DefaultFloatMode mode;
      executor_.start(each.job ? *each.job : prepare(each));
    }
  }
}

void Runner::run(Stage stage, Peers& peers) {
  if (++calls_ % kCallsBetweenProgress == 0) peers.progress();
  if (has_open_.load(std::memory_order_acquire) && !await_turn(stage, peers)) return;
  submit(stage);
  if (!executor_.idle()) wait(stage, peers);
}

[[gnu::noinline]] void Runner::wait(Stage stage, Peers& peers) {
  DefaultFloatMode mode;
  std::optional<Deadline> patience;
  const auto progress = [&] {
    // MPI may meanwhile compute the program's nonblocking reductions.
    mode.run_in_callers_mode([&] {
      for (int count = 0; count < kProgressesAtOnce; ++count) peers.progress();
    });
    if (!may_run_ahead(stage)) return true;
    if (!patience) patience.emplace(kRunAheadSeconds);
    return !patience->passed();
  };
  if (!executor_.wait(std::cref(progress))) comm_->require_working();
  if (!executor_.idle()) run_ahead(stage, true);
}

void Runner::run(Operation& operation, Peers& peers) {
  for (Stage stage; !(stage = operation.next_stage()).empty();) run(stage, peers);
}

bool Runner::may_run_ahead(Stage stage) const {
  const auto is_eager = [&](const Call& call) {
    return call.block_bytes() <= kEagerBytes && only_sends(call, *comm_);
  };
  return copied_bytes_ < kMostCopiedBytes && std::ranges::all_of(stage, is_eager, &StageCall::call);
}

[[gnu::noinline]] void Runner::run_ahead(Stage stage, bool is_submitted) {
  start(std::make_shared<CopiedStage>(stage, is_submitted, *this));
}

[[gnu::noinline]] bool Runner::await_turn(Stage stage, Peers& peers) {
  for (RunningTime call_time;;) {
    const bool moved = advance_operations(true);
    if (!has_open_.load(std::memory_order_acquire)) return true;
    double stalled = 0;
    if (const std::scoped_lock lock(mutex_); !open_.empty()) {
      stalled = stalled_seconds();
      executor_.check_stall(std::min(stalled, call_time.seconds()));
    }
    if (stalled > kRunAheadSeconds && may_run_ahead(stage)) {
      comm_->require_working();
      run_ahead(stage, false);
      return false;
    }
    peers.progress();
    if (!moved && (executor_.crowded() || stalled > kRunAheadSeconds)) sched_yield();
  }
}

[[gnu::flatten]] bool Runner::start(const std::shared_ptr<Operation>& operation) {
  {
    std::unique_lock lock(mutex_);
    std::optional<Error> error;
    if (open_.empty() && executor_.idle() && run_at_once(*operation, error)) {
      lock.unlock();
      operation->complete(error ? &*error : nullptr);
      return !error;
    }
    const NoAdvanceScope no_advance;
    operation->stay_open();
    open_.push_back(operation);
    has_open_ = true;
  }
  advance_operations(true);
  if (const std::scoped_lock lock(mutex_); open_.empty() || std::exchange(is_listed_, true))
    return false;
  leave_open(shared_from_this());
  return false;
}

void Runner::skip(Collective collective) try {
  StageCall marker{marker_call(collective, 0, ReduceOp::sum, Purpose::left_to_mpi)};
  if (has_open_.load(std::memory_order_acquire)) return run_ahead({&marker, 1}, false);
  const DefaultFloatMode mode;
  submit({&marker, 1});
  executor_.advance();
} catch (const Error&) {
  return;  // The next call that is served reports it.
}

OpenWork::Progress Runner::advance(bool may_call_mpi) {
  const bool moved = advance_operations(may_call_mpi);
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return {moved, !lock || (is_listed_ = !open_.empty())};
}

[[gnu::noinline]] bool Runner::advance_operations(bool may_call_mpi) {
  bool moved = false;
  for (int count = 0; count < kMostStagesAtOnce && advance_first(may_call_mpi, moved);) ++count;
  return moved;
}

double Runner::stalled_seconds() { return (stall_ ? *stall_ : stall_.emplace()).seconds(); }

/// Says whether an operation has come to another stage, or to its end.
bool Runner::advance_first(bool may_call_mpi, bool& moved) {
  std::shared_ptr<Operation> ended;
  std::optional<Error> error;
  {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || open_.empty()) return false;
    const NoAdvanceScope no_advance;
    if (const DefaultFloatMode mode; !executor_.idle() && executor_.advance()) {
      moved = true;
      stall_.reset();
    }
    const bool is_waiting = !executor_.idle();
    if (is_waiting ? !may_call_mpi || stalled_seconds() < kRunAheadSeconds
                   : !may_call_mpi && open_.front()->needs_mpi())
      return false;
    try {
      moved = moved || !is_waiting;
      if (!(is_waiting ? run_open_operation_ahead() : start_next_stage(*open_.front())))
        return !is_waiting;
    } catch (const std::exception&) {
      error = abort_after_exception();
      if (is_waiting) early_stage_.reset();
    }
    const auto place =
        open_.begin() + static_cast<std::ptrdiff_t>(is_waiting ? leading_copies_ : 0);
    if (!is_waiting && leading_copies_ != 0) --leading_copies_;
    ended = std::move(*place);
    open_.erase(place);
    has_open_.store(!open_.empty(), std::memory_order_release);
  }
  // Without the lock, since an error handler may make calls.
  ended->complete(error ? &*error : nullptr);
  return true;
}

/// For as long as no stage has to wait. Says whether the operation has ended.
bool Runner::run_at_once(Operation& operation, std::optional<Error>& error) try {
  const NoAdvanceScope no_advance;
  for (int count = 0; count < kMostStagesAtOnce && executor_.idle(); ++count) {
    if (start_next_stage(operation)) return true;
  }
  return false;
} catch (const std::exception&) {
  error = abort_after_exception();
  return true;
}

/// Of the operation whose turn it is. Says whether that has ended instead.
bool Runner::start_next_stage(Operation& operation) {
  stall_.reset();
  if (executor_.broken()) comm_->require_working();
  if (leading_copies_ == 0 && early_stage_) {
    open_stage_ = *std::exchange(early_stage_, std::nullopt);
  } else {
    open_stage_ = operation.next_stage();
  }
  if (open_stage_.empty()) return true;
  submit(open_stage_);
  return false;
}

[[gnu::noinline]] Error Runner::abort_after_exception() {
  Error error = current_error();
  comm_->abort();
  executor_.advance();
  return error;
}

/// Copies the stages of the operation after the leading copies, for as long as they only send. Says
/// whether that operation has ended.
bool Runner::run_open_operation_ahead() {
  while (leading_copies_ < open_.size() && !open_[leading_copies_]->needs_mpi()) ++leading_copies_;
  while (leading_copies_ < open_.size()) {
    const auto place = open_.begin() + static_cast<std::ptrdiff_t>(leading_copies_);
    const bool is_submitted = leading_copies_ == 0;
    if (!is_submitted && !early_stage_) early_stage_ = (*place)->next_stage();
    const Stage stage = is_submitted ? open_stage_ : early_stage_.value();
    if (!may_run_ahead(stage) && !stage.empty()) return false;
    const bool has_ended = stage.empty();
    if (!has_ended) {
      open_.insert(place, std::make_shared<CopiedStage>(stage, is_submitted, *this));
      ++leading_copies_;
    }
    early_stage_.reset();
    if (has_ended) return true;
  }
  return false;
}

}  // namespace riser::mpi
