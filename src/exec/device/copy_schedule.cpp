#include "exec/device/copy_schedule.hpp"

#include <algorithm>
#include <array>

#include "base/shared_words.hpp"
#include "hip/capture.hpp"

namespace riser {
namespace {

/// The engines rest during a meeting, so a beat should be long beside one.
constexpr std::uint32_t kMaxRoundBytes = 8 << 20;
/// A smaller call is still cut into so many rounds, so that its stages overlap.
constexpr std::uint64_t kMinRounds = 4;

std::uint32_t chunk_bytes_for(std::uint64_t round_bytes, std::uint32_t parts) {
  return round_up(divide_up(std::min<std::uint64_t>(round_bytes, kMaxRoundBytes), parts),
                  kChunkAlignment);
}

std::size_t box_offset(const Plan& plan, int part) {
  return sizeof(Pledge) + Journal::bytes(0) +
         std::size_t{chunk_bytes_for(kMaxRoundBytes, plan.parts)} * kBoxesPerQueue * part;
}

std::vector<Partner> partners_of(const CopySchedule::Options& options, const Program& program,
                                 bool for_test) {
  std::vector<Partner> partners;
  for (int peer = 0; peer < program.ranks(); ++peer) {
    if (peer == options.rank) continue;
    const CopySchedule::Staging& theirs = options.staging[peer];
    const auto end = std::ranges::find_if(program.ends(), [&](const ccnuma::QueueEnd& each) {
      return !each.writes && each.peers.front() == peer;
    });
    Journal* journal = for_test ? CopySchedule::test_journal_in(theirs.on_card) : theirs.journal;
    partners.push_back({reinterpret_cast<Pledge*>(theirs.on_card),
                        journal->log(Channel::collectives()),
                        static_cast<std::uint64_t>(end - program.ends().begin())});
  }
  return partners;
}

}  // namespace

std::size_t CopySchedule::staging_bytes(const Plan& plan) { return box_offset(plan, plan.parts); }

Journal* CopySchedule::test_journal_in(std::byte* staging) {
  return reinterpret_cast<Journal*>(staging + sizeof(Pledge));
}

CopySchedule::CopySchedule(const Options& options, const Program& program,
                           const KernelModule& kernels, hip::Stream stream)
    : from_bytes_(std::max<std::uint64_t>(options.from_bytes, 1)),
      parts_(options.plan.parts),
      own_pledge_(reinterpret_cast<Pledge*>(options.staging[options.rank].on_host)),
      meeting_kernel_(kernels.function("riser_meet")),
      reduction_kernel_(kernels.function("riser_reduce_beat")) {
  // A queue lies in its writer's staging, at the place of the part that it carries.
  std::vector<QueueId> queues;
  std::vector<ccnuma::QueueEnd> ends;
  for (const Step& step : options.plan.steps) {
    for (const auto* operands : {&step.sources, &step.targets}) {
      for (const Operand& queue : *operands) {
        if (!queue) continue;
        ends.push_back({queues.size(),
                        queue->writer == options.rank,
                        Transport::host,
                        {},
                        {ccnuma::Endpoint{}}});
        queues.push_back(*queue);
        host_boxes_.push_back(options.staging[queue->writer].on_host +
                              box_offset(options.plan, step.part));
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
  common_.box_bytes = chunk_bytes_for(kMaxRoundBytes, parts_);
  const std::size_t bytes = queues.size() * kBoxesPerQueue * common_.box_bytes;
  common_.boxes = keep(hip::allocate(bytes), bytes);
  common_.steps = upload(steps_);
  common_.call = upload(std::vector<std::uint64_t>{0});
  common_.meetings = upload(std::vector<std::uint64_t>{0});
  common_.has_stalled = upload(std::vector<std::uint64_t>{0});
  common_.pledge = reinterpret_cast<Pledge*>(options.staging[options.rank].on_card);
  common_.partners = upload(partners_of(options, program, false));
  test_partners_ = upload(partners_of(options, program, true));
  common_.partner_count = program.ranks() - 1;
}

bool CopySchedule::suits(const Job& job) const {
  return job.schedule.block_bytes >= from_bytes_ && job.bias == nullptr &&
         Signature::unpack(job.signature).collective == Collective::all_reduce;
}

Beat CopySchedule::open(const Work& work, Work* closing) const {
  Beat beat = first_beat(work.job);
  beat.journal = work.journal;
  beat.broken = &work.state->broken;
  beat.counter = call_counters(work.ends, Channel::collectives());
  beat.closing_job = &closing->job;
  beat.timeout_ticks = work.timeout_ticks;
  return beat;
}

Beat CopySchedule::open_test(const Job& job, TestState* state) const {
  Beat beat = first_beat(job);
  beat.partners = test_partners_;
  beat.journal = test_journal_in(reinterpret_cast<std::byte*>(beat.pledge));
  beat.broken = &state->broken;
  beat.counter = &state->counter;
  beat.closing_job = &state->closing_job;
  return beat;
}

void CopySchedule::forget_tests() const {
  publish(own_pledge_->call, 0);
  publish(own_pledge_->mark, 0);
}

Beat CopySchedule::first_beat(const Job& given) const {
  Beat beat = common_;
  Job& job = beat.job = given;
  const std::uint64_t bytes = job.schedule.block_bytes;
  const std::uint32_t chunk = chunk_bytes_for(divide_up(bytes, kMinRounds), parts_);
  job.schedule = make_schedule(bytes, parts_, {1, chunk, chunk});
  job.first_step = 0;
  job.step_count = steps_.size();
  job.max_lag = std::ranges::max(steps_, {}, &BoundStep::lag).lag;
  beat.groups = std::min<std::size_t>(given.schedule.lanes, kMaxGroups / steps_.size());
  // Beat 0 only scales the input.
  beat.number = job.reduction.rescales() ? 0 : 1;
  beat.occasion = Occasion::first;
  return beat;
}

/// Visits each target, source and size.
template <class Visit>
void CopySchedule::for_each_copy(const Beat& beat, Stage stage, Visit visit) const {
  const bool down = stage == Stage::down;
  for (const BoundStep& step : steps_) {
    const Parcel parcel = parcel_of(beat.job.schedule, step, stage, beat.number);
    const std::uint32_t count = down ? step.source_count : step.target_count;
    for (std::uint32_t i = 0; parcel.chunk.bytes != 0 && i < count; ++i) {
      const std::uint32_t end = down ? step.sources[i] : step.targets[i];
      if (!is_queue(end)) continue;
      std::byte* on_host = host_boxes_[end] + std::size_t{beat.box_bytes} * parcel.box;
      if (down) {
        visit(beat.box(end, parcel), on_host, parcel.chunk.bytes);
      } else if (only_uploads(step, beat.job.reduction)) {
        visit(on_host, beat.job.input + parcel.chunk.offset, parcel.chunk.bytes);
      } else {
        visit(on_host, beat.box(end, parcel), parcel.chunk.bytes);
      }
    }
  }
}

bool CopySchedule::has_copies(const Beat& beat, Stage stage) const {
  bool any = false;
  for_each_copy(beat, stage, [&](const void*, const void*, std::size_t) { any = true; });
  return any;
}

void CopySchedule::queue_reduction(Beat& beat, hip::Stream stream) const {
  const auto has_work = [&](const BoundStep& step) {
    return !only_uploads(step, beat.job.reduction) &&
           parcel_of(beat.job.schedule, step, Stage::reduce, beat.number).chunk.bytes != 0;
  };
  if (std::ranges::none_of(steps_, has_work)) return;
  launch_kernel(reduction_kernel_, beat.groups * steps_.size(), kGroupThreads, &beat, stream);
}

/// Streams may share a hardware queue, where a wait holds up all that follows it. So the three
/// stages all start before the end of any is marked. The record after the meeting is also the fence
/// between the last beat's copies and this one's reduction.
bool CopySchedule::queue(Beat& beat, hip::Stream stream) const {
  const Job& job = beat.job;
  const bool last =
      beat.number + 1 == job.schedule.rounds + std::uint64_t{kBeatsPerHop} * job.max_lag;
  if (last) beat.occasion = Occasion::last;
  launch_kernel(meeting_kernel_, 1, kWaveThreads, &beat, stream);

  constexpr std::array<Stage, kEngines> kStages{Stage::down, Stage::up};
  const auto for_each_engine = [&](auto act) {
    for (std::uint32_t engine = 0; engine < kEngines; ++engine) {
      if (has_copies(beat, kStages[engine])) act(engine, engines_[engine].get());
    }
  };
  hip::record(met_.get(), stream);
  for_each_engine([&](std::uint32_t engine, hip::Stream copying) {
    hip::await(copying, met_.get());
    for_each_copy(beat, kStages[engine], [&](void* target, const void* source, std::size_t bytes) {
      hip::start_copy(target, source, bytes, copying);
    });
  });
  queue_reduction(beat, stream);
  beat.busy_engines = 0;
  for_each_engine([&](std::uint32_t engine, hip::Stream copying) {
    hip::start_copy(&own_pledge_->copied[engine], beat.meetings, sizeof *beat.meetings, copying);
    hip::record(copied_.get(), copying);  // Its fence, in case the runtime copies by a kernel.
    beat.busy_engines |= 1U << engine;
  });
  ++beat.number;
  beat.occasion = Occasion::between;
  return !last;
}

}  // namespace riser
