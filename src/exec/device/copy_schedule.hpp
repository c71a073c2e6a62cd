#pragma once

#include <array>
#include <span>
#include <vector>

#include "exec/device/pipeline_step.hpp"
#include "exec/device/work.hpp"
#include "exec/program.hpp"
#include "hip/kernel_module.hpp"

namespace riser {

/// Runs a direct allreduce plan with the card's copy engines in place of its queues.
///
/// A call is a series of pipeline steps. In each, the ranks pass a barrier, and then one chunk's
/// copy down, another's reduction and a third's copy up run side by side. Nothing waits for what is
/// queued after it.
///
/// It relies on HIP and ROCr as of October 2024: a copy between VRAM and registered memory goes to
/// an engine (later versions use a kernel up to 16 KiB), which takes copies in order from a ring
/// that blocks while full; and an event's record is a system-scope fence for copies and kernels.
class CopySchedule {
 public:
  /// One rank's staging in host memory, and its journal.
  struct Staging {
    std::byte* on_host;
    std::byte* on_card;
    Journal* journal;  ///< As the card sees it.
  };

  struct Options {
    int rank;
    std::uint64_t from_bytes;
    /// Each hop must lag the last, and the rank must write each part to just one queue.
    Plan plan;
    std::vector<Staging> staging;  ///< By rank. It outlives the schedule.
  };

  /// What a test has in VRAM in place of the general kernel's state.
  struct TestState {
    ccnuma::Endpoint counter;
    std::uint64_t broken;
    Job closing_job;
  };

  static std::size_t staging_bytes(const Plan& plan);
  /// A staging has a journal for tests, so that they take no call's number.
  static Journal* test_journal_in(std::byte* staging);

  /// On the current card, using `stream`. `program` is the general kernel's.
  CopySchedule(const Options& options, const Program& program, const KernelModule& kernels,
               hip::Stream stream);

  [[nodiscard]] bool suits(const Job& job) const;

  /// The first pipeline step of a call. The general kernel must run `closing` after the last. That
  /// lies in VRAM, and loses its steps if the copies have done its work.
  [[nodiscard]] PipelineStep open(const Work& work, Work* closing) const;
  /// The same for a test, which has no closing kernel, and waits until its journal is stopped.
  [[nodiscard]] PipelineStep open_test(const Job& job, TestState* state) const;
  /// After all ranks' tests, and before the first call.
  void forget_tests() const;
  /// Queues a pipeline step, and makes it the next. False after the last.
  bool queue(PipelineStep& pipeline, hip::Stream stream) const;

  [[nodiscard]] std::size_t vram_bytes() const { return vram_bytes_; }

 private:
  [[nodiscard]] PipelineStep first_step_for(const Job& given) const;
  [[nodiscard]] bool has_copies(const PipelineStep& pipeline, Stage stage) const;
  template <class Visit>
  void for_each_copy(const PipelineStep& pipeline, Stage stage, Visit visit) const;
  void queue_reduction(PipelineStep& pipeline, hip::Stream stream) const;

  std::uint64_t from_bytes_;
  std::uint32_t parts_;
  ProgressFlags* own_progress_;  ///< As the host sees it.
  hip::Function barrier_kernel_;
  hip::Function reduction_kernel_;
  std::uint32_t reduction_threads_;
  std::vector<std::byte*> host_slots_;  ///< By queue end.
  std::vector<BoundStep> steps_;
  hip::OwnedEvent after_barrier_ = hip::create_event();
  hip::OwnedEvent copied_ = hip::create_event();
  /// A stream for each direction, so that both can be busy at once.
  std::array<hip::OwnedStream, kCopyStreams> copy_streams_{hip::create_stream(),
                                                           hip::create_stream()};
  std::vector<hip::DeviceMemory> memory_;  ///< Goes first, since freeing waits for the card.
  std::size_t vram_bytes_ = 0;
  const PeerFlags* test_peers_ = nullptr;
  PipelineStep common_{};  ///< What all calls share.
};

}  // namespace riser
