#include "exec/device/copy_schedule.hpp"

#include <algorithm>
#include <array>

#include "base/shared_words.hpp"
#include "hip/capture.hpp"

namespace riser {
namespace {

/// The engines rest during a barrier, so a pipeline step should be long beside one.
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
      barrier_kernel_(kernels.function("riser_barrier")),
      reduction_kernel_(kernels.function("riser_reduce_pipeline_step")) {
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
  return job.schedule.block_bytes >= from_bytes_ && job.bias == nullptr &&
         Signature::unpack(job.signature).collective == Collective::all_reduce;
}

PipelineStep CopySchedule::open(const Work& work, Work* closing) const {
  PipelineStep pipeline_step = first_pipeline_step(work.job);
  pipeline_step.journal = work.journal;
  pipeline_step.broken = &work.state->broken;
  pipeline_step.counter = call_counters(work.ends, OpSequence::collectives());
  pipeline_step.closing_job = &closing->job;
  pipeline_step.timeout_ticks = work.timeout_ticks;
  return pipeline_step;
}

PipelineStep CopySchedule::open_test(const Job& job, TestState* state) const {
  PipelineStep pipeline_step = first_pipeline_step(job);
  pipeline_step.peers = test_peers_;
  pipeline_step.journal = test_journal_in(reinterpret_cast<std::byte*>(pipeline_step.progress));
  pipeline_step.broken = &state->broken;
  pipeline_step.counter = &state->counter;
  pipeline_step.closing_job = &state->closing_job;
  return pipeline_step;
}

void CopySchedule::forget_tests() const {
  publish(own_progress_->call, 0);
  publish(own_progress_->mark, 0);
}

PipelineStep CopySchedule::first_pipeline_step(const Job& given) const {
  PipelineStep pipeline_step = common_;
  Job& job = pipeline_step.job = given;
  const std::uint64_t bytes = job.schedule.block_bytes;
  const std::uint32_t chunk = chunk_bytes_for(divide_up(bytes, kMinRounds), parts_);
  job.schedule = make_schedule(bytes, parts_, {1, chunk, chunk});
  job.first_step = 0;
  job.step_count = steps_.size();
  job.max_lag = std::ranges::max(steps_, {}, &BoundStep::lag).lag;
  pipeline_step.groups = std::min<std::size_t>(given.schedule.channels, kMaxGroups / steps_.size());
  // Pipeline step 0 only scales the input.
  pipeline_step.number = job.reduction.rescales() ? 0 : 1;
  pipeline_step.phase = Phase::first;
  return pipeline_step;
}

/// Visits each target, source and size.
template <class Visit>
void CopySchedule::for_each_copy(const PipelineStep& pipeline_step, Stage stage,
                                 Visit visit) const {
  const bool down = stage == Stage::down;
  for (const BoundStep& step : steps_) {
    const StagedChunk staged =
        staged_of(pipeline_step.job.schedule, step, stage, pipeline_step.number);
    const std::uint32_t count = down ? step.source_count : step.target_count;
    for (std::uint32_t i = 0; staged.chunk.bytes != 0 && i < count; ++i) {
      const std::uint32_t end = down ? step.sources[i] : step.targets[i];
      if (!is_queue(end)) continue;
      std::byte* on_host = host_slots_[end] + std::size_t{pipeline_step.slot_bytes} * staged.slot;
      if (down) {
        visit(pipeline_step.slot(end, staged), on_host, staged.chunk.bytes);
      } else if (only_uploads(step, pipeline_step.job.reduction)) {
        visit(on_host, pipeline_step.job.input + staged.chunk.offset, staged.chunk.bytes);
      } else {
        visit(on_host, pipeline_step.slot(end, staged), staged.chunk.bytes);
      }
    }
  }
}

bool CopySchedule::has_copies(const PipelineStep& pipeline_step, Stage stage) const {
  bool any = false;
  for_each_copy(pipeline_step, stage, [&](const void*, const void*, std::size_t) { any = true; });
  return any;
}

void CopySchedule::queue_reduction(PipelineStep& pipeline_step, hip::Stream stream) const {
  const auto has_work = [&](const BoundStep& step) {
    return !only_uploads(step, pipeline_step.job.reduction) &&
           staged_of(pipeline_step.job.schedule, step, Stage::reduce, pipeline_step.number)
                   .chunk.bytes != 0;
  };
  if (std::ranges::none_of(steps_, has_work)) return;
  launch_kernel(reduction_kernel_, pipeline_step.groups * steps_.size(), kGroupThreads,
                &pipeline_step, stream);
}

/// Streams may share a hardware queue, where a wait holds up all that follows it. So the three
/// stages all start before the end of any is marked. The record after the barrier is also the fence
/// between the last pipeline step's copies and this one's reduction.
bool CopySchedule::queue(PipelineStep& pipeline_step, hip::Stream stream) const {
  const Job& job = pipeline_step.job;
  const bool last = pipeline_step.number + 1 ==
                    job.schedule.rounds + std::uint64_t{kPipelineStepsPerHop} * job.max_lag;
  if (last) pipeline_step.phase = Phase::last;
  launch_kernel(barrier_kernel_, 1, kWaveThreads, &pipeline_step, stream);

  constexpr std::array<Stage, kCopyStreams> kStages{Stage::down, Stage::up};
  const auto for_each_copy_stream = [&](auto act) {
    for (std::uint32_t copy_stream = 0; copy_stream < kCopyStreams; ++copy_stream) {
      if (has_copies(pipeline_step, kStages[copy_stream]))
        act(copy_stream, copy_streams_[copy_stream].get());
    }
  };
  hip::record(met_.get(), stream);
  for_each_copy_stream([&](std::uint32_t copy_stream, hip::Stream copying) {
    hip::await(copying, met_.get());
    for_each_copy(pipeline_step, kStages[copy_stream],
                  [&](void* target, const void* source, std::size_t bytes) {
                    hip::start_copy(target, source, bytes, copying);
                  });
  });
  queue_reduction(pipeline_step, stream);
  pipeline_step.busy_copy_streams = 0;
  for_each_copy_stream([&](std::uint32_t copy_stream, hip::Stream copying) {
    hip::start_copy(&own_progress_->copied[copy_stream], pipeline_step.barriers,
                    sizeof *pipeline_step.barriers, copying);
    hip::record(copied_.get(), copying);  // Its fence, in case the runtime copies by a kernel.
    pipeline_step.busy_copy_streams |= 1U << copy_stream;
  });
  ++pipeline_step.number;
  pipeline_step.phase = Phase::between;
  return !last;
}

}  // namespace riser
