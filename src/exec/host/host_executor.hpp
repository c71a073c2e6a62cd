#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/shared_words.hpp"
#include "exec/executor.hpp"
#include "exec/host/host_steps.hpp"
#include "exec/host/loans.hpp"
#include "exec/host/poll_delay.hpp"
#include "exec/host/reduce.hpp"
#include "exec/host/single_copy.hpp"
#include "exec/program.hpp"
#include "transports/ccnuma/progress_hook.hpp"

namespace riser {

/// Slots that fit L1 keep a chunk in cache between its two steps, and a queue within L2.
inline constexpr ccnuma::Geometry kHostGeometry{.channels = 1, .slots = 8, .slot_bytes = 32 << 10};

/// With several nodes, a chunk costs system calls, which larger slots make rarer. With its
/// header it fits two of TCP's largest packets. A short third one would cost a third of the rate.
inline constexpr ccnuma::Geometry kNetworkHostGeometry{
    .channels = 1, .slots = 8, .slot_bytes = 124 << 10};

/// How often a lone job looks for a message or room, before its executor does anything else.
inline constexpr int kPollsAtOnce = 16;

/// Runs one rank's jobs on the CPU, on the thread that waits for them.
class HostExecutor final : public Executor {
 public:
  struct Options {
    int rank;
    Journal* journal;
    double timeout_seconds;
    bool crowded;  ///< There are more ranks than cores, so spinning would hold up a peer.
    ccnuma::Geometry geometry;            ///< A queue may have smaller slots.
    ccnuma::ProgressHook* progress_hook;  ///< Null with one node.
    std::byte* spare_room;                ///< For SpareBuffers. Null in a node too large for them.
    std::map<int, HeapView>* heaps;       ///< For Loans. Empty in such a node.
    /// Stops the journal, for a cause that a Fault cannot record.
    std::function<void(const Error&)> fail;
  };

  /// `windows` is by rank. Their memory, the program and what the options point to outlive it.
  HostExecutor(const Program& program, std::span<const ccnuma::Windows> windows, Options options);

  Ticket submit(const Job& job, hip::Stream stream) override;
  void submit_group(std::span<const Submission> group) override;
  /// As submit(), but a small job runs at once, and may poll briefly. Most then end here, which
  /// spares them the bookkeeping of an open job.
  void start(const Job& job) {
    Track& track = tracks_[job.sequence.index];
    if (!is_small(job) || track.busy || broken_ || job.factor != nullptr)
      return void(submit(job, nullptr));
    ++track.submitted;
    number_job(track, job);
    if (job.step_count != 0) return start_small_job(track, job);
    publish(track.log->finished, track.calls);
  }
  /// Whether start() then works in any floating-point mode.
  static bool starts_without_floats(const Job& job) {
    return is_small(job) && job.factor == nullptr && job.reduction.type == DataType::uint8 &&
           job.reduction.op != ReduceOp::avg;
  }
  /// While no job can move it spins briefly, then yields, then sleeps.
  bool wait(std::span<Executor* const> executors, const WaitHook& hook) override;
  using Executor::wait;
  [[nodiscard]] std::int64_t saved_bytes() const override { return saved_bytes_; }
  [[nodiscard]] Backlog backlog() const override { return {.is_in_order = has_blocking_caller_}; }

  /// Has the open Sends of this buffer to this peer read the rest from a copy.
  void move_sends(int peer, std::span<const std::byte> from, const std::byte* to);
  /// Has the op sequence's current job, if there is one, go on with copies of its buffers.
  void move_buffers(OpSequence sequence, const std::byte* input, std::byte* output);
  /// Changes whenever the op sequence's current job moves, or a message for it arrives.
  using Position = std::array<std::uint64_t, 4>;
  [[nodiscard]] Position position_of(OpSequence sequence) const;
  [[nodiscard]] bool idle() const { return busy_.empty(); }
  /// Whether it has dropped a job, after a fault or because the journal said stop.
  [[nodiscard]] bool broken() const { return broken_; }

  /// Runs steps until all would have to wait, and says whether anything changed. It looks
  /// `polls` times for a message or room, which is quicker than being called again.
  bool advance(int polls = 1);
  /// Whether polling one queue would hold up nothing else.
  [[nodiscard]] bool may_poll() const { return busy_.size() == 1 && may_spin(); }

  /// Whether a peer that it waits for last waited on this thread's CPU, so that spinning would hold
  /// that peer up. Peers learn this rank's CPU from the same call.
  bool look_for_peer_on_this_cpu();

  /// Before sleeping on the doorbell, which the network's news must then ring too.
  void prepare_sleep() const {
    if (options_.progress_hook != nullptr) options_.progress_hook->hand_over();
  }

  /// Records a fault if `waited_seconds` without progress is too long.
  void check_stall(double waited_seconds);
  /// For a caller that adds calls while others are open, and keeps a deadline for each.
  void never_time_out() {
    options_.timeout_seconds = 0;
    has_blocking_caller_ = false;
  }

  /// For a caller whose hook has others waiting for it, which no doorbell announces.
  void never_sleep() { may_sleep_ = false; }
  [[nodiscard]] bool may_sleep() const { return may_sleep_; }

  [[nodiscard]] ccnuma::Doorbell doorbell() const { return header_.doorbell(); }
  [[nodiscard]] const Loans& loans() const { return loans_; }
  [[nodiscard]] bool crowded() const { return options_.crowded; }

 private:
  /// An op sequence's jobs, and how far they have come.
  struct Track {
    SequenceLog* log = nullptr;
    Job job{};
    std::vector<Job> later;  ///< From `next` on.
    std::size_t next = 0;
    bool busy = false;
    std::uint64_t submitted = 0;
    std::uint64_t calls = 0;  ///< Those that have begun.
    ccnuma::Tag tag{};
    std::uint64_t iteration = 0;
    std::uint32_t step = 0;
    std::uint32_t awaited_end = 0;
    std::optional<std::uint64_t> lent_input;  ///< Its offset in the heap, if the job lends it.
    bool is_large = false;                    ///< Its buffers overflow the caches.
    bool streams = false;                     ///< It writes its output past the caches.
    bool has_handshake = false;               ///< That of a SingleCopy.
    bool only_sends = false;                  ///< Large chunks, within the node.
    std::uint32_t handshake_moves = 0;

    /// Pauses, and says whether to look again.
    bool waits_for(const HostEnd& end, int& polls);
    void clear() {
      later.clear();
      next = 0;
      busy = false;
    }
  };

  [[nodiscard]] std::vector<HostEnd> make_ends(std::span<const ccnuma::Windows> windows);
  [[nodiscard]] bool stopped() const {
    return std::atomic_ref(options_.journal->stop).load(std::memory_order_relaxed) != 0;
  }
  /// A single plain chunk within the node.
  static bool is_small(const Job& job) {
    return job.schedule.block_bytes <
               std::min<std::uint64_t>(Loans::kLeastBytes, StoreChooser::kLeastBytes) &&
           job.schedule.rounds <= 1 && job.schedule.parts <= 1 && job.reach == Reach::node &&
           job.codec == Codec::none && job.bias == nullptr;
  }
  [[nodiscard]] int peer_of(const HostEnd& end) const {
    return program_.ends()[end.index].peers.front();
  }
  [[nodiscard]] bool may_spin() const {
    return options_.progress_hook == nullptr && !options_.crowded && !shares_cpu_;
  }
  void start_next_stage();
  static void number_job(Track& track, const Job& job) {
    const std::uint64_t number = ++track.calls;
    const ccnuma::Tag tag = track.tag = numbered(job.signature, number);
    SequenceLog& log = *track.log;
    ccnuma::Tag& record = log.recent[number % SequenceLog::kRecent];
    publish(record.first, tag.first);
    publish(record.second, tag.second);
    publish(log.started, number);
  }
  void start_small_job(Track& track, const Job& job);
  void keep_open(Track& track, const Job& job);
  void begin_job(Track& track);
  void bind_ends(const Job& job);
  void end_job(Track& track);
  /// These say whether the job has ended.
  bool advance_job(Track& track, const Job& job, int polls, bool& moved);
  bool advance_small_job(Track& track, const Job& job, int polls, bool& moved);
  bool shake_hands(Track& track, bool& moved);
  bool flush(Track& track, int polls);
  bool run_small(Track& track, const Job& job, const HostStep& step, int polls);
  template <StepForm Form>
  static bool ready(Track& track, const StepOperands<Form>& operands, std::uint32_t bytes,
                    int polls);
  template <StepForm Form>
  void claim_lines(const Job& job, const StepOperands<Form>& operands, std::uint32_t bytes) const;
  void delay_poll(const Job& job, const HostStep& step);
  /// Says whether the step was ready, and has run. `Small` lets the compiler drop what a small job
  /// never needs.
  template <bool Small, StepForm Form>
  bool run(Track& track, const Job& job, const HostStep& step, const Chunk& chunk, int polls);
  const std::byte* borrow(const HostEnd& end, std::uint64_t offset, std::uint32_t bytes);
  [[nodiscard]] bool loans_stood(const HostStep& step) const;
  void send_copy(HostEnd& end, const std::byte* source, std::uint32_t bytes) const;
  void move_bytes(const Job& job, const HostStep& step, bool may_stream, Transfer& transfer) const;
  void record_fault(FaultKind kind, const Track& track, std::uint32_t end) const;

  const Program& program_;
  Options options_;
  ccnuma::WindowHeader header_;
  std::optional<ccnuma::SpareBuffers> spares_;
  Loans loans_;
  std::vector<HostEnd> ends_;
  HostSteps steps_;
  const ReduceLoops loops_{simd_targets().front()};
  SingleCopy single_copy_{header_, loops_};
  std::vector<std::byte> scratch_ =
      std::vector<std::byte>(std::size_t{kScratchOperands} * options_.geometry.slot_bytes);
  std::vector<Track> tracks_;  ///< By op sequence.
  std::vector<Track*> busy_;
  std::deque<Submission> later_stages_;
  std::int64_t saved_bytes_ = 0;
  PollDelay<> poll_delay_;
  bool broken_ = false;
  bool may_sleep_ = true;
  bool shares_cpu_ = false;
  std::atomic<bool> has_blocking_caller_ = true;
};

}  // namespace riser
