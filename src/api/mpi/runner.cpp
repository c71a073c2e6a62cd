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

/// A loop of calls that never have to wait must not starve the program's messages.
constexpr std::uint32_t kCallsBetweenProgress = 256;
/// A peer that is in the same call frees a slot sooner than this.
constexpr double kRunAheadSeconds = 50e-6;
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
  CopiedStage(std::span<const Call> stage, bool is_submitted, Runner& runner)
      : runner_(runner), calls_(stage.begin(), stage.end()), inputs_(stage.size()) {
    for (std::size_t index = 0; index < calls_.size(); ++index) {
      Call& call = calls_[index];
      const auto* input = static_cast<const std::byte*>(call.input);
      std::vector<std::byte>& copy = inputs_[index];
      copy.assign(input, input + input_bytes(call, runner.comm()));
      bytes_ += sizeof call + copy.size();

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
    if (is_submitted) calls_.clear();
    runner_.copied_bytes_ += bytes_;
  }

  void next_stage(Stage& stage) override { stage = std::exchange(calls_, {}); }
  /// An error stays with the communicator, for its next call.
  void complete(const Error* /*error*/) override { runner_.copied_bytes_ -= bytes_; }
  [[nodiscard]] bool needs_mpi() const override { return false; }

 private:
  Runner& runner_;
  Stage calls_;
  std::vector<std::vector<std::byte>> inputs_;
  std::uint64_t bytes_ = sizeof(CopiedStage);
  BackgroundScope background_;
};

Runner::Runner(std::shared_ptr<Comm> comm)
    : comm_(std::move(comm)), executor_(static_cast<HostExecutor&>(comm_->executor())) {
  executor_.never_sleep();
}

[[gnu::always_inline, gnu::flatten]] inline void Runner::submit(std::span<const Call> stage) {
  for (const Call& call : stage) executor_.start(comm_->prepare(call));
}

void Runner::run(std::span<const Call> stage, Peers& peers) {
  if (++calls_ % kCallsBetweenProgress == 0) peers.progress();
  if (has_open_.load(std::memory_order_acquire) && !await_turn(stage, peers)) return;

  DefaultFloatMode mode;
  std::optional<Deadline> patience;
  const auto progress = [&] {
    // MPI may meanwhile compute the program's nonblocking reductions.
    mode.run_in_callers_mode([&] { peers.progress(); });
    if (!may_run_ahead(stage)) return true;
    if (!patience) patience.emplace(kRunAheadSeconds);
    return !patience->passed();
  };
  submit(stage);
  if (executor_.idle()) return;
  if (!executor_.wait(std::cref(progress))) comm_->require_working();
  if (!executor_.idle()) run_ahead(stage, true);
}

void Runner::run(Operation& operation, Peers& peers) {
  for (;;) {
    callers_stage_.clear();
    operation.next_stage(callers_stage_);
    if (callers_stage_.empty()) return;
    run(callers_stage_, peers);
  }
}

bool Runner::may_run_ahead(std::span<const Call> stage) const {
  return copied_bytes_ < kMostCopiedBytes && std::ranges::all_of(
                                                 stage,
                                                 [&](const Call& call) {
                                                   return call.block_bytes() <= kEagerBytes &&
                                                          only_sends(call, *comm_);
                                                 });
}

[[gnu::noinline]] void Runner::run_ahead(std::span<const Call> stage, bool is_submitted) {
  start(std::make_shared<CopiedStage>(stage, is_submitted, *this));
}

[[gnu::noinline]] bool Runner::await_turn(std::span<const Call> stage, Peers& peers) {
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

void Runner::start(std::shared_ptr<Operation> operation) {
  {
    const std::scoped_lock lock(mutex_);
    open_.push_back(std::move(operation));
    has_open_ = true;
  }
  advance_operations(true);
  if (const std::scoped_lock lock(mutex_); open_.empty() || std::exchange(is_listed_, true)) return;
  leave_open(shared_from_this());
}

void Runner::skip(Collective collective) try {
  Call marker{collective, nullptr, nullptr, 0, DataType::uint8};
  marker.intent.purpose = Purpose::left_to_mpi;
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

bool Runner::advance_operations(bool may_call_mpi) {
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
      if (!(is_waiting ? run_open_operation_ahead() : start_next_stage())) return !is_waiting;
    } catch (const std::exception&) {
      error = current_error();
      if (is_waiting) early_stage_.reset();
      comm_->abort();
      executor_.advance();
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

/// Of the first operation. Says whether that has ended instead.
bool Runner::start_next_stage() {
  stall_.reset();
  if (executor_.broken()) comm_->require_working();
  open_stage_.clear();
  if (leading_copies_ == 0 && early_stage_) {
    open_stage_ = *std::exchange(early_stage_, std::nullopt);
  } else {
    open_.front()->next_stage(open_stage_);
  }
  const DefaultFloatMode mode;
  submit(open_stage_);
  return open_stage_.empty();
}

/// Copies the stages of the operation after the leading copies, for as long as they only send. Says
/// whether that operation has ended.
bool Runner::run_open_operation_ahead() {
  while (leading_copies_ < open_.size() && !open_[leading_copies_]->needs_mpi()) ++leading_copies_;
  while (leading_copies_ < open_.size()) {
    const auto place = open_.begin() + static_cast<std::ptrdiff_t>(leading_copies_);
    const bool is_submitted = leading_copies_ == 0;
    if (!is_submitted && !early_stage_) (*place)->next_stage(early_stage_.emplace());
    const Stage& stage = is_submitted ? open_stage_ : early_stage_.value();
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
