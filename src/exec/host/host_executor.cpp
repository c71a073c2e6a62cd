#include "exec/host/host_executor.hpp"

#include <cstring>

namespace riser {
namespace {

/// From this size, a rank's input and output overflow its share of a typical last-level cache.
constexpr std::uint64_t kStreamingBytes = std::uint64_t{8} << 20;

}  // namespace

HostExecutor::HostExecutor(const Program& program, std::span<const ccnuma::Windows> windows,
                           Options options)
    : program_(program), options_(options), doorbell_(windows[options.rank].base[Transport::host]) {
  for (const ccnuma::QueueEnd& end : program.ends()) {
    End& added = ends_.emplace_back(End{{end.lanes.front(), kHostGeometry}, {}});
    for (const int peer : end.peers) added.peers.emplace_back(windows[peer].base[Transport::host]);
  }
  touched_.reserve(ends_.size());
  jobs_.reserve(1);
}

bool HostExecutor::advance() {
  bool moved = false;
  while (job_ < jobs_.size() && advance_job(jobs_[job_], moved)) {
    if (jobs_[job_].schedule.block_bytes >= kStreamingBytes) finish_streaming();
    ++job_;
    ++call_number_;
    iteration_ = 0;
  }
  if (job_ == jobs_.size()) {
    jobs_.clear();
    job_ = 0;
    notify_for_certain();
  }
  return moved;
}

bool HostExecutor::advance_job(const Job& job, bool& moved) {
  const BoundStep* steps = &program_.steps()[job.first_step];
  for (; iteration_ < job.iterations(); ++iteration_) {
    for (; step_ < job.step_count; ++step_) {
      const BoundStep& step = steps[step_];
      const Chunk chunk = job.schedule.chunk(0, iteration_, step.part, step.lag);
      if (chunk.bytes == 0) continue;
      if (!ready(step)) return false;
      run(job, step, chunk);
      moved = true;
    }
    step_ = 0;
  }
  return true;
}

bool HostExecutor::ready(const BoundStep& step) {
  for (std::uint32_t i = 0; i < step.source_count; ++i) {
    awaited_end_ = step.source(i);
    if (awaited_end_ != kBufferOperand && !ends_[awaited_end_].queue.has_message()) return false;
  }
  for (std::uint32_t i = 0; i < step.target_count; ++i) {
    awaited_end_ = step.target(i);
    if (awaited_end_ != kBufferOperand && !ends_[awaited_end_].queue.has_room()) return false;
  }
  return true;
}

void HostExecutor::run(const Job& job, const BoundStep& step, const Chunk& chunk) {
  const ccnuma::Tag tag = job.tag(call_number_);
  Transfer transfer;
  transfer.bytes = chunk.bytes;
  for (std::uint32_t i = 0; i < step.source_count; ++i) {
    const std::uint32_t end = step.source(i);
    if (end != kBufferOperand && ends_[end].queue.tag() != tag) {
      throw mismatch_error(options_.rank, tag, program_.ends()[end].peers[0],
                           ends_[end].queue.tag());
    }
    transfer.operands.sources[i] =
        end == kBufferOperand ? job.input + chunk.offset : ends_[end].queue.payload(chunk.bytes);
  }
  for (std::uint32_t i = 0; i < step.target_count; ++i) {
    const std::uint32_t end = step.target(i);
    transfer.operands.targets[i] =
        end == kBufferOperand ? job.output_at(step, chunk) : ends_[end].queue.payload(chunk.bytes);
  }

  move_bytes(job, step, transfer);

  for (std::uint32_t i = 0; i < step.target_count; ++i) {
    if (step.target(i) == kBufferOperand) continue;
    ends_[step.target(i)].queue.push(tag);
    notify(ends_[step.target(i)]);
  }
  for (std::uint32_t i = 0; i < step.source_count; ++i) {
    if (step.source(i) == kBufferOperand) continue;
    ends_[step.source(i)].queue.pop();
    notify(ends_[step.source(i)]);
  }
}

void HostExecutor::move_bytes(const Job& job, const BoundStep& step, Transfer& transfer) const {
  const std::uint32_t last = step.target_count - 1;
  transfer.source_count = step.source_count;
  transfer.target_count = step.target_count;
  transfer.input_source = step.input_source;
  transfer.finishes = step.finishes;
  // In place, the line is in the cache already, and streaming would only evict it early.
  transfer.streams_last_target = job.schedule.block_bytes >= kStreamingBytes &&
                                 step.target(last) == kBufferOperand && job.input != job.output;

  if (!step.only_copies(job.reduction.op)) {
    simd_.loop_for(job.reduction.type, job.reduction.op)(transfer, job.reduction);
  } else if (transfer.streams_last_target) {
    simd_.loop_for(DataType::uint8, ReduceOp::sum)(transfer, job.reduction);
  } else {
    const std::byte* source = transfer.operands.sources[0];
    for (std::byte* target : std::span(transfer.operands.targets, step.target_count)) {
      if (target != source) std::memcpy(target, source, transfer.bytes);
    }
  }
}

/// Without a fence this may miss a peer that is just falling asleep. The fence would stall until
/// the flag has left this core, so it is put off until there is nothing else to do.
void HostExecutor::notify(End& end) {
  for (const ccnuma::Doorbell& peer : end.peers) peer.ring();
  if (!end.touched) touched_.push_back(&end);
  end.touched = true;
}

void HostExecutor::notify_for_certain() {
  if (touched_.empty()) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (End* end : touched_) {
    for (const ccnuma::Doorbell& peer : end->peers) peer.ring();
    end->touched = false;
  }
  touched_.clear();
}

void HostExecutor::check_stall(double waited_seconds) const {
  if (aborted_.load()) throw aborted_error(options_.rank);
  if (options_.timeout_seconds == 0 || waited_seconds <= options_.timeout_seconds) return;
  const ccnuma::QueueEnd& end = program_.ends()[awaited_end_];
  const int peer = end.peers[end.writes ? ends_[awaited_end_].queue.slowest().reader : 0];
  throw timeout_error(options_.rank, jobs_[job_].tag(call_number_), peer, options_.timeout_seconds);
}

void HostExecutor::fail(const Error& error) {
  jobs_.clear();
  job_ = 0;
  if (failed_.load()) return;
  failure_.emplace(error.code(), error.what());
  failed_.store(true);
}

void HostExecutor::abort() {
  aborted_.store(true);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  doorbell_.ring();
}

std::optional<Error> HostExecutor::failure() const {
  // The text is copied, since ThreadSanitizer cannot follow how exceptions share theirs.
  if (failed_.load(std::memory_order_acquire)) return Error(failure_->code(), failure_->what());
  if (aborted_.load(std::memory_order_relaxed)) return aborted_error(options_.rank);
  return std::nullopt;
}

}  // namespace riser
