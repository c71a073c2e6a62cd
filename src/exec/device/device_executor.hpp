#pragma once

#include <optional>
#include <span>

#include "exec/device/kernel_module.hpp"
#include "exec/device/work.hpp"
#include "exec/device/work_list_pool.hpp"
#include "exec/program.hpp"

namespace riser {

/// Runs one rank's jobs on its card.
/// One thread uses it at a time, but any may call abort(), failure() and unfinished_call().
class DeviceExecutor {
 public:
  struct Submission {
    DeviceExecutor* executor;
    Job job;
    hip::Stream stream;
  };

  /// Uploads the program to the current card, using `stream`. The program and the kernels outlive
  /// the executor.
  DeviceExecutor(const Program& program, const KernelModule& kernels, int rank,
                 double timeout_seconds, hip::Stream stream);
  DeviceExecutor(const DeviceExecutor&) = delete;
  DeviceExecutor& operator=(const DeviceExecutor&) = delete;
  /// Waits for the last kernel, which uses this memory.
  ~DeviceExecutor();

  /// Starts one kernel, each of whose workgroups runs its share of the jobs in order. All are for
  /// one card. It follows what their streams and their executors already hold, and what comes later
  /// on those follows it.
  static void launch(std::span<const Submission> submissions);

  [[nodiscard]] int card() const { return card_; }

  void abort();
  [[nodiscard]] std::optional<Error> failure() const;
  /// The call that a kernel has begun and not completed, by its own record.
  [[nodiscard]] std::optional<ccnuma::Tag> unfinished_call() const;

 private:
  [[nodiscard]] Control& control() const { return *reinterpret_cast<Control*>(control_.get()); }
  [[nodiscard]] Work work_for(const Job& job) const;
  [[nodiscard]] Error explain(const Fault& fault) const;
  void start_kernel(std::span<const Submission> submissions, hip::Stream stream);

  const Program& program_;
  int rank_;
  double timeout_seconds_;
  int card_;
  hip::Function kernel_;
  hip::PinnedMemory control_;
  hip::DeviceMemory steps_;
  hip::DeviceMemory endpoints_;
  hip::DeviceMemory attendants_;
  Work common_{};  ///< Everything but the job.
  WorkListPool long_lists_;
  hip::OwnedEvent last_kernel_ = hip::create_event();
  hip::OwnedEvent other_stream_ = hip::create_event();
};

}  // namespace riser
