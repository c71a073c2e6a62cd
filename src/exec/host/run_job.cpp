// How a host executor runs the steps of one job.
#include <algorithm>
#include <chrono>
#include <tuple>

#include "base/error.hpp"
#include "exec/host/codec.hpp"
#include "exec/host/host_executor.hpp"

namespace riser {
namespace {

/// A new small job polls so often without a pause, which would take a sixth of its time.
constexpr int kQuickPolls = 200;

/// SingleCopy has then also copied the rank's own block, if the step has that to do.
bool is_bypassed(const HostStep& step) {
  const auto queues = step.receives() ? step.queue_sources : step.queue_targets;
  return !queues.empty() && queues.front().end->bypassed;
}

/// A large allreduce would otherwise wait for DRAM and for its peers' caches in turn.
const std::byte* upcoming_input(const Job& job, const BoundStep& step, std::uint64_t iteration,
                                std::uint32_t bytes) {
  if (!step.writes_output || Signature::unpack(job.signature).collective != Collective::all_reduce)
    return nullptr;
  const Chunk next = job.schedule.chunk(0, iteration + 1, step.part, 0);
  return next.bytes >= bytes ? job.input + next.offset : nullptr;
}

[[gnu::noinline, gnu::cold]] bool may_differ(ccnuma::Tag theirs, ccnuma::Tag mine) {
  return agree(theirs, mine);
}

/// Leaves the chunk's rest in the transfer, and gives the size of the coded chunk.
[[gnu::noinline]] std::uint32_t move_coded_part(const Job& job, const HostStep& step,
                                                Transfer& transfer) {
  CodedTransfer coded{transfer, step, job.reduction, 0, job.codec};
  std::uint32_t index = 0;
  for (const auto targets : {step.queue_targets, step.own_targets}) {
    for (const HostOperand& target : targets)
      coded.coded_targets |= (step.coded_targets >> target.place & 1U) << index++;
  }
  const std::uint32_t bytes = move_coded(coded, simd_targets().front());
  transfer.bytes = coded.chunk.rest;
  return bytes;
}

/// A chunk's copy hides the misses on its own flags, and on those that the next step waits for.
void overlap_flags(std::span<const HostStep> steps, const HostStep& step) {
  for (const HostOperand& target : step.queue_targets) target.end->queue.claim_next_flag();
  if (&step == &steps.back()) return;
  for (const HostOperand& source : (&step + 1)->queue_sources) source.end->queue.fetch_next_flag();
}

/// Any other kind of job, on any op sequence, may leave warm buffers.
bool sends_one_way(const Job& job, const HostStep& step, const auto& busy_tracks) {
  return step.only_copies(job.reduction) &&
         std::ranges::all_of(busy_tracks, [](const auto* track) { return track->only_sends; });
}

/// Fetching ahead would then only take the next lines from their writer.
template <StepForm Form>
bool has_caught_up(const StepOperands<Form>& operands) {
  return Form == StepForm::receive && !operands.queue_sources.front().end->queue.has_message();
}

void release(const auto& sources, bool fetches_ahead, bool has_small_payload) {
  for (const HostOperand& source : sources) {
    HostEnd& end = *source.end;
    end.queue.pop();
    if (fetches_ahead) end.queue.fetch_later_flag();
    end.notify();
    if (fetches_ahead && has_small_payload) end.queue.fetch_next_payload();
  }
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

bool HostExecutor::Track::waits_for(const HostEnd& end, int& polls) {
  awaited_end = end.index;
  if (polls <= kPollsAtOnce) relax();
  return --polls > 0;
}

[[gnu::flatten]] void HostExecutor::start_small_job(Track& track, const Job& job) {
  bool moved = false;
  const bool has_ended =
      advance_small_job(track, job, idle() && may_spin() ? kQuickPolls + kPollsAtOnce : 1, moved);
  poll_delay_.end_exchange();
  if (has_ended) return publish(track.log->finished, track.calls);
  keep_open(track, job);
}

[[gnu::flatten]] bool HostExecutor::advance_small_job(Track& track, const Job& job, int polls,
                                                      bool& moved) {
  if (stopped()) return false;
  const std::span<const HostStep* const> steps = steps_.by_lag(job);
  for (const HostStep* const& step : steps.subspan(track.step)) {
    if (!run_small(track, job, *step, polls)) {
      track.step = &step - steps.data();
      return false;
    }
    moved = true;
  }
  if (stopped()) {
    track.step = steps.size();
    return false;
  }
  track.step = 0;
  return true;
}

[[gnu::flatten]] bool HostExecutor::advance_job(Track& track, const Job& job, int polls,
                                                bool& moved) {
  if (track.has_handshake) {
    if (stopped() || !shake_hands(track, moved)) return false;
    if (single_copy_.has_moved_everything()) return true;
  }
  const std::span<const HostStep> steps = steps_.of(job);
  for (; !stopped(); ++track.iteration, track.step = 0) {
    const std::uint64_t iteration = track.iteration;
    if (iteration == job.iterations())
      return (job.reach == Reach::node && !track.lent_input) || flush(track, polls);
    for (const HostStep& step : steps.subspan(track.step)) {
      const Chunk chunk = job.schedule.chunk(0, iteration, step.part, step.lag);
      if (chunk.bytes == 0 || (track.has_handshake && is_bypassed(step))) continue;
      if (!run<false, StepForm::any>(track, job, step, chunk, polls)) {
        track.step = &step - steps.data();
        return false;
      }
      moved = true;
    }
  }
  return false;
}

[[gnu::noinline]] bool HostExecutor::shake_hands(Track& track, bool& moved) {
  const SingleCopy::Progress progress = single_copy_.shake_hands();
  moved |= progress.moved;
  track.handshake_moves += progress.moved ? 1 : 0;
  if (progress.awaited != nullptr) track.awaited_end = progress.awaited->index;
  if (progress.is_mismatch) record_fault(FaultKind::mismatch, track, track.awaited_end);
  if (!progress.is_over) relax();
  return progress.is_over;
}

/// The moment that its call returns, a rank may change its input, or exit.
[[gnu::noinline]] bool HostExecutor::flush(Track& track, int polls) {
  if (options_.progress_hook != nullptr) options_.progress_hook->send();
  for (const HostStep& step : steps_.of(track.job)) {
    for (const HostOperand& target : step.queue_targets) {
      HostEnd& end = *target.end;
      if (!end.unflushed) continue;
      while (!(end.is_network() ? options_.progress_hook->has_flushed(peer_of(end))
                                : end.queue.is_drained())) {
        if (!track.waits_for(end, polls)) return false;
      }
      end.unflushed = false;
    }
  }
  return true;
}

template <StepForm Form>
[[gnu::always_inline]] inline bool HostExecutor::ready(Track& track,
                                                       const StepOperands<Form>& operands,
                                                       std::uint32_t bytes, int polls) {
  for (const HostOperand& source : operands.queue_sources) {
    while (!source.end->queue.has_message()) {
      if (!track.waits_for(*source.end, polls)) return false;
    }
  }
  for (const HostOperand& target : operands.queue_targets) {
    while (!target.end->queue.has_room(bytes)) {
      if (!track.waits_for(*target.end, polls)) return false;
    }
  }
  return true;
}

/// A line must come back from its readers before it is written, and that can overlap other work.
/// An answer has the next call's flag and buffer claimed, and a payload's copy its own flag.
template <StepForm Form>
void HostExecutor::claim_lines(const Job& job, const StepOperands<Form>& operands,
                               std::uint32_t bytes) const {
  const auto claim = [](const auto& targets) {
    for (const HostOperand& target : targets) target.end->queue.claim_next_flag();
  };
  if (bytes > ccnuma::kInlineBytes) {
    claim(operands.queue_targets);
    for (const HostOperand& source : operands.queue_sources) source.end->queue.claim_payload(bytes);
  }
  if (!operands.queue_sources.empty()) claim(steps_.by_lag(job).front()->queue_targets);
}

/// After a step of an exchange.
[[gnu::always_inline]] inline void HostExecutor::delay_poll(const Job& job, const HostStep& step) {
  if (job.schedule.block_bytes <= ccnuma::kInlineBytes && &step == steps_.by_lag(job).front() &&
      poll_delay_.begin_exchange())
    relax();
}

template <bool Small, StepForm Form>
[[gnu::flatten]] bool HostExecutor::run(Track& track, const Job& job, const HostStep& step,
                                        const Chunk& chunk, int polls) {
  const StepOperands<Form> operands = step.operands<Form>();
  const bool fetches_ahead = job.max_lag == 0 && !(Small && has_caught_up(operands));
  if (!ready(track, operands, chunk.bytes, polls)) return false;
  const bool is_exchange = Small && job.max_lag != 0;
  if (is_exchange) claim_lines(job, operands, chunk.bytes);
  if (!Small && job.max_lag != 0) overlap_flags(steps_.of(job), step);
  Transfer transfer;
  transfer.bytes = chunk.bytes;
  auto& [sources, targets] = transfer.operands;
  bool borrows = false;
  for (const auto& [end, operand, place] : operands.queue_sources) {
    if (end->queue.tag() != track.tag && !may_differ(end->queue.tag(), track.tag)) {
      record_fault(FaultKind::mismatch, track, end->index);
      return false;
    }
    if (const std::optional<std::uint64_t> loan = Small ? std::nullopt : end->queue.loan()) {
      borrows = true;
      sources[place] = borrow(*end, *loan, chunk.bytes);
      if (sources[place] == nullptr) return false;
    } else {
      sources[place] = end->queue.payload(chunk.bytes);
    }
  }
  for (const HostOperand& source : operands.own_sources)
    sources[source.place] = job.source_at(source.operand, step, chunk, scratch_.data());

  const bool lends =
      !Small && track.lent_input && step.input_source == 0 && step.only_copies(job.reduction);
  const bool is_one_way = !Small && track.only_sends && sends_one_way(job, step, busy_);
  std::uint32_t count = 0;
  for (const HostOperand& target : operands.queue_targets) {
    if (lends && !target.end->is_network()) continue;
    if (is_one_way) {
      send_copy(*target.end, sources[0], chunk.bytes);
    } else {
      targets[count++] = target.end->queue.reserve(chunk.bytes);
    }
  }
  for (const HostOperand& target : operands.own_targets)
    targets[count++] = job.target_at(target.operand, step, chunk, scratch_.data());
  transfer.target_count = count;
  if (!Small && track.is_large)
    transfer.upcoming = upcoming_input(job, step, track.iteration, chunk.bytes);

  const bool codes = !Small && job.codes(step);
  const std::uint32_t coded_bytes = codes ? move_coded_part(job, step, transfer) : 0;
  if (Small || count != 0) move_bytes(job, step, !Small && track.streams, transfer);
  if (borrows && !loans_stood(step)) return false;

  for (const HostOperand& target : operands.queue_targets) {
    HostEnd& end = *target.end;
    if (lends && !end.is_network()) {
      end.queue.push_loan(track.tag, *track.lent_input + (sources[0] - job.input));
    } else if (codes && (step.coded_targets >> target.place & 1) != 0) {
      end.queue.push(track.tag, coded_bytes);
      saved_bytes_ += std::int64_t{chunk.bytes} - coded_bytes;
    } else {
      end.queue.push(track.tag, chunk.bytes);
    }
    if (Small && !is_exchange) end.queue.claim_later_flag();
    // The next call's credit costs nothing while this one waits for its answer.
    if (is_exchange) std::ignore = end.queue.has_room(chunk.bytes);
    end.notify();
    if (!Small && (lends || end.is_network())) end.unflushed = true;
  }
  if (is_exchange) delay_poll(job, step);
  release(operands.queue_sources, fetches_ahead, Small && chunk.bytes > ccnuma::kInlineBytes);
  return true;
}

[[gnu::always_inline]] inline bool HostExecutor::run_small(Track& track, const Job& job,
                                                           const HostStep& step, int polls) {
  const Chunk whole{0, static_cast<std::uint32_t>(job.schedule.block_bytes)};
  switch (step.form) {
    using enum StepForm;
    case send:
      return run<true, send>(track, job, step, whole, polls);
    case send_and_keep:
      return run<true, send_and_keep>(track, job, step, whole, polls);
    case keep:
      return run<true, keep>(track, job, step, whole, polls);
    case receive:
      return run<true, receive>(track, job, step, whole, polls);
    case receive_and_reduce:
      return run<true, receive_and_reduce>(track, job, step, whole, polls);
    default:
      return run<true, any>(track, job, step, whole, polls);
  }
}

/// Null if the loan cannot be mapped, and the rank is then stopped.
[[gnu::noinline]] const std::byte* HostExecutor::borrow(const HostEnd& end, std::uint64_t offset,
                                                        std::uint32_t bytes) try {
  return loans_.borrow(peer_of(end), offset, bytes);
} catch (const std::exception&) {
  options_.fail(current_error());
  return nullptr;
}

/// If not, the step waits until the watchdog reports the lender's failure.
[[gnu::noinline]] bool HostExecutor::loans_stood(const HostStep& step) const {
  return std::ranges::all_of(step.queue_sources, [&](const HostOperand& source) {
    return !source.end->queue.loan() || loans_.stand(peer_of(*source.end));
  });
}

[[gnu::noinline]] void HostExecutor::send_copy(HostEnd& end, const std::byte* source,
                                               std::uint32_t bytes) const {
  std::byte* target = end.queue.reserve(bytes);
  const auto store = [&](bool streams) {
    loops_.copy(target, source, bytes, streams);
    if (streams) finish_streaming();  // The message's flag must not overtake it.
  };
  if (bytes < StoreChooser::kLeastBytes) return store(false);
  end.stores.write(bytes, store,
                   [] { return std::chrono::steady_clock::now().time_since_epoch().count(); });
}

[[gnu::always_inline]] inline void HostExecutor::move_bytes(const Job& job, const HostStep& step,
                                                            bool may_stream,
                                                            Transfer& transfer) const {
  const std::span targets(transfer.operands.targets, transfer.target_count);
  const std::byte* first_source = transfer.operands.sources[0];
  // In place, a rank's own block may be read-only.
  const bool streams = may_stream && !step.own_targets.empty() &&
                       step.own_targets.back().operand == kBufferOperand &&
                       targets.back() != first_source;
  const bool copies = step.only_copies(job.reduction);
  if (copies && !streams && (transfer.upcoming == nullptr || targets.back() == first_source)) {
    for (std::byte* target : targets) {
      if (target != first_source) loops_.copy(target, first_source, transfer.bytes);
    }
    return;
  }
  transfer.source_count = step.source_count;
  transfer.input_source = step.input_source;
  transfer.finishes = step.finishes;
  transfer.streams_last_target = streams;
  (copies ? loops_.of(DataType::uint8, ReduceOp::sum)
          : loops_.of(job.reduction.type, job.reduction.op))(transfer, job.reduction);
}

}  // namespace riser
