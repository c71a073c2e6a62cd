// How a host executor keeps its jobs in order. run_job.cpp runs one, and wait.cpp waits for them.
#include "exec/host/host_executor.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/shared_words.hpp"
#include "collectives/shape.hpp"
#include "transports/host/heap.hpp"

namespace riser {
namespace {

/// Above this size, a rank's input and output overflow its share of a typical last-level cache.
constexpr std::uint64_t kStreamingBytes = std::uint64_t{16} << 20;

static_assert(std::max(kHostGeometry.slots, kNetworkHostGeometry.slots) <=
              ccnuma::HostQueue::kMaxTradingSlots);

/// Of the input and the output together, at the root.
std::uint64_t buffer_bytes(const Job& job, int ranks) {
  const Shape shape = shape_of(Signature::unpack(job.signature).collective);
  const int blocks = shape.input_blocks(ranks, true) + shape.output_blocks(ranks, true);
  return job.schedule.block_bytes * std::max(blocks, 2);
}

/// The lines are then in the cache already, and streaming would only evict them early.
bool overwrites_input(const Job& job) {
  const Collective collective = Signature::unpack(job.signature).collective;
  return job.input == job.output &&
         (shape_of(collective).reduces || collective == Collective::all_to_all);
}

}  // namespace

HostExecutor::HostExecutor(const Program& program, std::span<const ccnuma::Windows> windows,
                           Options options)
    : Executor(*options.journal, true),
      program_(program),
      options_(std::move(options)),
      header_(windows[options_.rank]),
      loans_(*options_.heaps, windows, options_.rank),
      ends_(make_ends(windows)),
      steps_(program, ends_),
      tracks_(OpSequence::count(program.ranks())) {
  for (std::uint32_t index = 0; index < tracks_.size(); ++index)
    tracks_[index].log = options_.journal->log({index});
  busy_.reserve(tracks_.size());
}

std::vector<HostEnd> HostExecutor::make_ends(std::span<const ccnuma::Windows> windows) {
  if (options_.spare_room != nullptr)
    spares_.emplace(windows, options_.spare_room, options_.geometry);
  std::vector<HostEnd> ends;
  for (const ccnuma::QueueEnd& end : program_.ends()) {
    ccnuma::SpareBuffers* spares = spares_ && !is_network(end.transport) ? &*spares_ : nullptr;
    const std::uint32_t headers = is_network(end.transport) ? 1 : ccnuma::HostQueue::kMostHeaders;
    ccnuma::Geometry geometry = options_.geometry;
    geometry.slot_bytes = end.channels.front().slot_bytes;
    ends.push_back({{end.channels.front(), geometry, spares, headers},
                    {},
                    static_cast<std::uint32_t>(ends.size())});
    if (is_network(end.transport)) continue;
    for (const int peer : end.peers) ends.back().peers.emplace_back(windows[peer]);
  }
  return ends;
}

[[gnu::noinline]] Ticket HostExecutor::submit(const Job& job, hip::Stream /*stream*/) {
  Track& track = tracks_[job.sequence.index];
  if (track.busy) {
    track.later.push_back(job);
  } else {
    track.job = job;
    track.busy = true;
    busy_.push_back(&track);
    if (!broken_) begin_job(track);
  }
  return {job.sequence, ++track.submitted};
}

[[gnu::noinline]] void HostExecutor::keep_open(Track& track, const Job& job) {
  track.job = job;
  track.busy = true;
  track.only_sends = track.has_handshake = track.is_large = track.streams = false;
  busy_.push_back(&track);
}

/// Each rank goes on to its next stage by itself, since another's earlier stage may need that.
void HostExecutor::submit_group(std::span<const Submission> group) {
  for (const Submission& each : group)
    static_cast<HostExecutor*>(each.executor)->later_stages_.push_back(each);
  for (const Submission& each : group) {
    auto& executor = static_cast<HostExecutor&>(*each.executor);
    if (executor.idle()) executor.start_next_stage();
  }
}

void HostExecutor::start_next_stage() {
  for (const std::uint32_t stage = later_stages_.front().stage;
       !later_stages_.empty() && later_stages_.front().stage == stage; later_stages_.pop_front())
    submit(later_stages_.front().job, nullptr);
}

void HostExecutor::move_sends(int peer, std::span<const std::byte> from, const std::byte* to) {
  const auto move = [&](Job& job) {
    if (job.input == from.data() && job.schedule.block_bytes == from.size()) job.input = to;
  };
  Track& track = tracks_[OpSequence::send_to(peer).index];
  move(track.job);
  std::ranges::for_each(track.later, move);
}

void HostExecutor::move_buffers(OpSequence sequence, const std::byte* input, std::byte* output) {
  Job& job = tracks_[sequence.index].job;
  job.input = input;
  job.output = output;
}

/// Steps run in a fixed order, so a message may wait for an earlier step's peer.
HostExecutor::Position HostExecutor::position_of(OpSequence sequence) const {
  const Track& track = tracks_[sequence.index];
  if (!track.busy || broken_) return {};
  std::uint64_t arrivals = 0;
  for (const HostStep& step : steps_.of(track.job)) {
    for (const HostOperand& source : step.queue_sources)
      arrivals += source.end->queue.has_message() ? 1 : 0;
  }
  return {track.iteration, track.step, track.handshake_moves, arrivals};
}

[[gnu::always_inline]] inline void HostExecutor::begin_job(Track& track) {
  Job& job = track.job;
  if (job.factor != nullptr)
    std::memcpy(&job.reduction.factor, job.factor, element_bytes(job.reduction.type));
  if (job.reach == Reach::new_peers) bind_ends(job);
  // In place, a result could overwrite what a peer has yet to read.
  // A Send need not wait for a Recv.
  const bool may_lend = job.schedule.block_bytes >= Loans::kLeastBytes && job.input != job.output &&
                        job.sequence.is_collective() && !options_.heaps->empty() &&
                        job.codec == Codec::none;
  track.lent_input = may_lend ? heap::offset_if_offered(job.input) : std::nullopt;
  track.only_sends = job.schedule.chunk_bytes >= StoreChooser::kLeastBytes &&
                     job.reach == Reach::node && job.codec == Codec::none &&
                     std::ranges::none_of(steps_.of(job), &HostStep::receives);
  track.is_large = buffer_bytes(job, program_.ranks()) > kStreamingBytes;
  track.streams = track.is_large && !overwrites_input(job);
  number_job(track, job);
  track.has_handshake = options_.progress_hook == nullptr && SingleCopy::suits(job);
  if (track.has_handshake)
    single_copy_.begin(job, steps_.of(job), track.tag, !track.lent_input, track.streams);
}

[[gnu::noinline]] void HostExecutor::bind_ends(const Job& job) {
  for (const HostStep& step : steps_.of(job)) {
    for (const HostOperand& source : step.queue_sources) source.end->queue.bind();
    for (const HostOperand& target : step.queue_targets) target.end->queue.bind();
  }
}

[[gnu::always_inline]] inline void HostExecutor::end_job(Track& track) {
  if (track.streams) finish_streaming();
  if (track.has_handshake) single_copy_.end();
  publish(track.log->finished, track.calls);
  track.iteration = 0;
  if (track.next == track.later.size()) return track.clear();
  track.job = track.later[track.next++];
  begin_job(track);
}

bool HostExecutor::advance(int polls) {
  bool moved = false;
  auto still_busy = busy_.begin();
  for (Track* track : busy_) {
    while (track->busy &&
           (is_small(track->job) ? advance_small_job(*track, track->job, polls, moved)
                                 : advance_job(*track, track->job, polls, moved))) {
      end_job(*track);
      moved = true;
    }
    if (track->busy) *still_busy++ = track;
  }
  poll_delay_.end_exchange();
  busy_.erase(still_busy, busy_.end());
  if (busy_.empty()) {
    if (!later_stages_.empty()) start_next_stage();
    return moved;
  }
  if (!stopped())
    return (options_.progress_hook != nullptr && options_.progress_hook->pump()) || moved;

  loans_.revoke();
  for (Track* track : busy_) track->clear();
  busy_.clear();
  later_stages_.clear();
  return broken_ = true;
}

bool HostExecutor::look_for_peer_on_this_cpu() {
  const auto cpu = static_cast<std::uint64_t>(sched_getcpu()) + 1;
  if (header_.cpu().load(std::memory_order_relaxed) != cpu)
    header_.cpu().store(cpu, std::memory_order_relaxed);
  const auto is_here = [&](const ccnuma::WindowHeader& peer) {
    return peer.cpu().load(std::memory_order_relaxed) == cpu;
  };
  shares_cpu_ = std::ranges::any_of(busy_, [&](const Track* track) {
    return !ends_.empty() && std::ranges::any_of(ends_[track->awaited_end].peers, is_here);
  });
  return shares_cpu_;
}

void HostExecutor::check_stall(double waited_seconds) {
  if (idle() || stopped() || options_.timeout_seconds == 0 ||
      waited_seconds <= options_.timeout_seconds)
    return;
  record_fault(FaultKind::timeout, *busy_.front(), busy_.front()->awaited_end);
}

[[gnu::noinline]] void HostExecutor::record_fault(FaultKind kind, const Track& track,
                                                  std::uint32_t end) const {
  const ccnuma::HostQueue& queue = ends_[end].queue;
  Fault& fault = options_.journal->fault;
  fault.sequence = &track - tracks_.data();
  fault.end = end;
  fault.reader = program_.ends()[end].writes ? queue.slowest().reader : 0;
  fault.mine = track.tag;
  fault.theirs = kind == FaultKind::mismatch ? queue.tag() : ccnuma::Tag{};
  publish(fault.kind, static_cast<std::uint64_t>(kind));
  publish(options_.journal->stop, 1);
}

}  // namespace riser
