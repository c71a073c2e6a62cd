#pragma once

#include <span>
#include <vector>

#include "exec/device/beat.hpp"
#include "exec/device/kernel_module.hpp"
#include "exec/device/work.hpp"
#include "exec/program.hpp"

namespace riser {

/// Runs a direct allreduce plan with the card's copy engines in place of its queues.
///
/// A call is a series of beats. In each, the ranks meet, and then one chunk's copy down, another's
/// reduction and a third's copy up run side by side. Nothing waits for what is queued after it.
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

  static std::size_t staging_bytes(const Plan& plan);

  /// On the current card, using `stream`. `program` is the general kernel's.
  CopySchedule(const Options& options, const Program& program, const KernelModule& kernels,
               hip::Stream stream);

  [[nodiscard]] bool suits(const Job& job) const;

  /// The first beat of a call. The general kernel must run `closing` after the last. That lies
  /// in VRAM, and loses its steps if the copies have done its work.
  [[nodiscard]] Beat open(const Work& work, Work* closing) const;
  /// Queues a beat, and makes it the next. False after the last.
  bool queue(Beat& beat, hip::Stream stream) const;

  [[nodiscard]] std::size_t vram_bytes() const { return vram_bytes_; }

 private:
  /// A stream for one direction, so that both can be busy at once.
  struct Engine {
    hip::OwnedStream stream = hip::create_stream();
    hip::OwnedEvent done = hip::create_event();
  };

  [[nodiscard]] bool has_copies(const Beat& beat, Stage stage) const;
  template <class Visit>
  void for_each_copy(const Beat& beat, Stage stage, Visit visit) const;
  void queue_reduction(Beat& beat, hip::Stream stream) const;

  std::uint64_t from_bytes_;
  std::uint32_t parts_;
  hip::Function meeting_kernel_;
  hip::Function reduction_kernel_;
  std::vector<std::byte*> host_boxes_;  ///< By queue end.
  std::vector<BoundStep> steps_;
  hip::OwnedEvent met_ = hip::create_event();
  Engine down_;
  Engine up_;
  std::vector<hip::DeviceMemory> memory_;  ///< Goes first, since freeing waits for the card.
  std::size_t vram_bytes_ = 0;
  Beat common_{};  ///< What all calls share.
};

}  // namespace riser
