#include "exec/device/copy_schedule.hpp"

#include <algorithm>
#include <array>

#include "base/shared_words.hpp"
#include "hip/capture.hpp"

namespace riser {
namespace {

/// The copy engines idle during a barrier, so a pipeline step should be long beside one.
constexpr std::uint32_t kMaxRoundBytes = 8 << 20;
/// A smaller call is still cut into so many rounds, so that its stages overlap.
constexpr std::uint64_t kMinRounds = 4;

std::uint32_t chunk_bytes_for(std::uint64_t round_bytes, std::uint32_t parts) {
  return round_up(divide_up(std::min<std::uint64_t>(round_bytes, kMaxRoundBytes), parts),
                  kChunkAlignment);
}

std::size_t slot_offset(const Plan& plan, int part) {
  return sizeof(ProgressFlags) + Journal::bytes(0) +
         std::size_t{chunk_bytes_for(kMaxRoundBytes, plan.parts)} * kSlotsPerQueue * part;
}

std::vector<PeerFlags> peers_of(const CopySchedule::Options& options, const Program& program,
                                bool for_test) {
  std::vector<PeerFlags> peers;
  for (int peer = 0; peer < program.ranks(); ++peer) {
    if (peer == options.rank) continue;
    const CopySchedule::Staging& theirs = options.staging[peer];
    const auto end = std::ranges::find_if(program.ends(), [&](const ccnuma::QueueEnd& each) {
      return !each.writes && each.peers.front() == peer;
    });
    Journal* journal = for_test ? CopySchedule::test_journal_in(theirs.on_card) : theirs.journal;
    peers.push_back({reinterpret_cast<ProgressFlags*>(theirs.on_card),
                     journal->log(OpSequence::collectives()),
                     static_cast<std::uint64_t>(end - program.ends().begin())});
  }
  return peers;
}

}  // namespace

std::size_t CopySchedule::staging_bytes(const Plan& plan) { return slot_offset(plan, plan.parts); }

Journal* CopySchedule::test_journal_in(std::byte* staging) {
  return reinterpret_cast<Journal*>(staging + sizeof(ProgressFlags));
}

CopySchedule::CopySchedule(const Options& options, const Program& program,
                           const KernelModule& kernels, hip::Stream stream)
    : from_bytes_(std::max<std::uint64_t>(options.from_bytes, 1)),
      parts_(options.plan.parts),
      own_progress_(reinterpret_cast<ProgressFlags*>(options.staging[options.rank].on_host)),
      barrier_kernel_(kernels.function("riser_pipeline_barrier")),
      reduction_kernel_(kernels.function("riser_pipeline_reduce")),
      reduction_threads_(group_threads(kernels.wave_threads())) {
  // A queue lies in its writer's staging, at the place of the part that it carries.
  std::vector<QueueId> queues;
  std::vector<ccnuma::QueueEnd> ends;
  for (const Step& step : options.plan.steps) {
    for (const auto* operands : {&step.sources, &step.targets}) {
      for (const Operand& queue : *operands) {
        if (!queue) continue;
        ends.push_back({queues.size(),
                        queue->writer == options.rank,
                        TransportKind::host,
                        {},
                        {ccnuma::Endpoint{}}});
        queues.push_back(*queue);
        host_slots_.push_back(options.staging[queue->writer].on_host +
                              slot_offset(options.plan, step.part));
      }
    }
  }
  steps_ = Program(program.ranks(), {&options.plan, 1}, queues, std::move(ends)).steps();

  const auto keep = [&](hip::DeviceMemory memory, std::size_t bytes) {
    vram_bytes_ += bytes;
    return memory_.emplace_back(std::move(memory)).get();
  };
  const auto upload = [&]<class T>(const std::vector<T>& table) {
    const auto bytes = std::as_bytes(std::span(table));
    return reinterpret_cast<T*>(keep(hip::upload(bytes, stream), bytes.size()));
  };
  common_.slot_bytes = chunk_bytes_for(kMaxRoundBytes, parts_);
  const std::size_t bytes = queues.size() * kSlotsPerQueue * common_.slot_bytes;
  common_.slots = keep(hip::allocate(bytes), bytes);
  common_.steps = upload(steps_);
  common_.call = upload(std::vector<std::uint64_t>{0});
  common_.barriers = upload(std::vector<std::uint64_t>{0});
  common_.has_stalled = upload(std::vector<std::uint64_t>{0});
  common_.progress = reinterpret_cast<ProgressFlags*>(options.staging[options.rank].on_card);
  common_.peers = upload(peers_of(options, program, false));
  test_peers_ = upload(peers_of(options, program, true));
  common_.peer_count = program.ranks() - 1;
}

bool CopySchedule::suits(const Job& job) const {
  return job.schedule.block_bytes >= from_bytes_ && job.bias == nullptr && !is_lossy(job.codec) &&
         Signature::unpack(job.signature).collective == Collective::all_reduce;
}

PipelineStep CopySchedule::open(const Work& work, Work* closing) const {
  PipelineStep pipeline = first_step_for(work.job);
  pipeline.journal = work.journal;
  pipeline.broken = &work.state->broken;
  pipeline.counter = call_counters(work.ends, OpSequence::collectives());
  pipeline.closing_job = &closing->job;
  pipeline.timeout_ticks = work.timeout_ticks;
  return pipeline;
}

PipelineStep CopySchedule::open_test(const Job& job, TestState* state) const {
  PipelineStep pipeline = first_step_for(job);
  pipeline.peers = test_peers_;
  pipeline.journal = test_journal_in(reinterpret_cast<std::byte*>(pipeline.progress));
  pipeline.broken = &state->broken;
  pipeline.counter = &state->counter;
  pipeline.closing_job = &state->closing_job;
  return pipeline;
}

void CopySchedule::forget_tests() const {
  publish(own_progress_->call, 0);
  publish(own_progress_->mark, 0);
}

PipelineStep CopySchedule::first_step_for(const Job& given) const {
  PipelineStep pipeline = common_;
  Job& job = pipeline.job = given;
  const std::uint64_t bytes = job.schedule.block_bytes;
  const std::uint32_t chunk = chunk_bytes_for(divide_up(bytes, kMinRounds), parts_);
  job.schedule = make_schedule(bytes, parts_, {1, chunk, chunk});
  job.first_step = 0;
  job.step_count = steps_.size();
  job.max_lag = std::ranges::max(steps_, {}, &BoundStep::lag).lag;
  pipeline.groups = std::min<std::size_t>(given.schedule.channels, kMaxGroups / steps_.size());
  // Pipeline step 0 only scales the input.
  pipeline.number = job.reduction.rescales() ? 0 : 1;
  pipeline.phase = Phase::first;
  return pipeline;
}

/// Visits each target, source and size.
template <class Visit>
void CopySchedule::for_each_copy(const PipelineStep& pipeline, Stage stage, Visit visit) const {
  const bool down = stage == Stage::down;
  for (const BoundStep& step : steps_) {
    const StagedChunk staged = staged_of(pipeline.job.schedule, step, stage, pipeline.number);
    const std::uint32_t count = down ? step.source_count : step.target_count;
    for (std::uint32_t i = 0; staged.chunk.bytes != 0 && i < count; ++i) {
      const std::uint32_t end = down ? step.sources[i] : step.targets[i];
      if (!is_queue(end)) continue;
      std::byte* on_host = host_slots_[end] + std::size_t{pipeline.slot_bytes} * staged.slot;
      if (down) {
        visit(pipeline.slot(end, staged), on_host, staged.chunk.bytes);
      } else if (only_uploads(step, pipeline.job.reduction)) {
        visit(on_host, pipeline.job.input + staged.chunk.offset, staged.chunk.bytes);
      } else {
        visit(on_host, pipeline.slot(end, staged), staged.chunk.bytes);
      }
    }
  }
}

bool CopySchedule::has_copies(const PipelineStep& pipeline, Stage stage) const {
  bool any = false;
  for_each_copy(pipeline, stage, [&](const void*, const void*, std::size_t) { any = true; });
  return any;
}

void CopySchedule::queue_reduction(PipelineStep& pipeline, hip::Stream stream) const {
  const auto has_work = [&](const BoundStep& step) {
    return !only_uploads(step, pipeline.job.reduction) &&
           staged_of(pipeline.job.schedule, step, Stage::reduce, pipeline.number).chunk.bytes != 0;
  };
  if (std::ranges::none_of(steps_, has_work)) return;
  launch_kernel(reduction_kernel_, pipeline.groups * steps_.size(), reduction_threads_, &pipeline,
                stream);
}

/// Streams may share a hardware queue, where a wait holds up all that follows it. So the three
/// stages all start before the end of any is marked. The record after the barrier is also the fence
/// between the last pipeline step's copies and this one's reduction.
bool CopySchedule::queue(PipelineStep& pipeline, hip::Stream stream) const {
  const Job& job = pipeline.job;
  const bool last = pipeline.number + 1 ==
                    job.schedule.rounds + std::uint64_t{kPipelineStepsPerHop} * job.max_lag;
  if (last) pipeline.phase = Phase::last;
  launch_kernel(barrier_kernel_, 1, kNarrowWaveThreads, &pipeline, stream);

  constexpr std::array<Stage, kCopyStreams> kStages{Stage::down, Stage::up};
  const auto for_each_copy_stream = [&](auto act) {
    for (std::uint32_t index = 0; index < kCopyStreams; ++index) {
      if (has_copies(pipeline, kStages[index])) act(index, copy_streams_[index].get());
    }
  };
  hip::record(after_barrier_.get(), stream);
  for_each_copy_stream([&](std::uint32_t index, hip::Stream copying) {
    hip::await(copying, after_barrier_.get());
    for_each_copy(pipeline, kStages[index],
                  [&](void* target, const void* source, std::size_t bytes) {
                    hip::start_copy(target, source, bytes, copying);
                  });
  });
  queue_reduction(pipeline, stream);
  pipeline.busy_copy_streams = 0;
  for_each_copy_stream([&](std::uint32_t index, hip::Stream copying) {
    hip::start_copy(&own_progress_->copied[index], pipeline.barriers, sizeof *pipeline.barriers,
                    copying);
    hip::record(copied_.get(), copying);  // Its fence, in case the runtime copies by a kernel.
    pipeline.busy_copy_streams |= 1U << index;
  });
  ++pipeline.number;
  pipeline.phase = Phase::between;
  return !last;
}

}  // namespace riser
