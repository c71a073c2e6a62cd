#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "exec/device/copy_schedule.hpp"
#include "exec/device/kernel_order.hpp"
#include "exec/device/small_plans.hpp"
#include "exec/device/tracks.hpp"
#include "exec/executor.hpp"
#include "exec/program.hpp"
#include "hip/activity.hpp"
#include "hip/kernel_module.hpp"

namespace riser {

/// Runs one rank's jobs on its card.
class DeviceExecutor final : public Executor {
 public:
  struct Options {
    int rank;
    std::uint64_t communicator;  ///< A number that all its ranks share, and no other communicator.
    Journal* journal;            ///< As the card sees it,
    Journal* host_journal;       ///< and as the host does.
    double timeout_seconds;
    bool mixes_graphs;
    bool numbers_captures;  ///< Alike on all ranks. It is needed unless they all mix graphs.
    std::function<std::shared_ptr<void>()> owner;  ///< Of the executor, for a graph to hold.
    std::function<void()> abort;                   ///< Ends the rank's calls for good.
  };

  /// Uploads the program to the current card, using `stream`. The kernels outlive the executor.
  DeviceExecutor(const Program& program, const KernelModule& kernels, const Options& options,
                 hip::Stream stream);
  /// Waits for the last kernel, which uses this memory.
  ~DeviceExecutor() override;

  /// Before the first call. The schedule outlives the executor.
  void use_copies(const CopySchedule& copies) {
    copies_ = &copies;
    vram_bytes_ += copies.vram_bytes();
  }

  Ticket submit(const Job& job, hip::Stream stream) override;
  /// One kernel for each card and stage. On each card, the jobs' streams must be all eager, or all
  /// in one capture.
  void submit_group(std::span<const Submission> group) override;
  /// It never calls the hook.
  bool wait(std::span<Executor* const> executors, const WaitHook& hook) override;
  using Executor::wait;

  [[nodiscard]] bool has_copies_for(const Job& job) const override {
    return copies_ != nullptr && copies_->suits(job);
  }
  [[nodiscard]] std::size_t vram_bytes() const override { return vram_bytes_; }
  [[nodiscard]] std::int64_t saved_bytes() const override;
  [[nodiscard]] Backlog backlog() const override;
  void stop_replays() noexcept override;

 private:
  using ByCard = std::map<int, std::vector<Submission>>;

  static DeviceExecutor& of(const Submission& submission) {
    return static_cast<DeviceExecutor&>(*submission.executor);
  }
  static ByCard by_card(std::span<const Submission> group);
  static std::vector<Submission> calls_for_copies(const ByCard& stage);
  static void require_one_launch(std::span<const Submission> submissions);
  static void launch_stage(const ByCard& stage);

  /// Starts or captures one kernel for jobs that are all on one card. It follows what their streams
  /// and their executors already hold, and what comes later on those follows it.
  static void launch(std::span<const Submission> submissions);

  /// In place of launch(), for one job on each of several cards. It queues their pipeline steps in
  /// turn, since the runtime blocks on a full queue, which only the other cards' same steps drain.
  static void launch_by_copies(std::span<const Submission> submissions);

  /// Whether a job that is alone on its card should go by copies. If another rank finds otherwise,
  /// the job still runs, by the kernel.
  [[nodiscard]] bool offers_copies(const Job& job, hip::Stream stream) const {
    return has_copies_for(job) && can_copy(job, stream);
  }

  void finish() const;
  template <class T>
  T* upload(const std::vector<T>& table, hip::Stream stream);
  std::byte* allocate(std::size_t bytes);

  [[nodiscard]] bool can_copy(const Job& job, hip::Stream stream) const;
  [[nodiscard]] bool is_busy();
  /// With its number among the captured calls, if it is one.
  [[nodiscard]] Job for_site(Job job, const LaunchSite& site);
  void expect_eager(OpSequence sequence, hip::Stream stream);
  [[nodiscard]] KeyedWork work_for(const Job& job) const;
  void start_lone(const Job& job, const LaunchSite& site, hip::Event end);
  void start_general(std::span<KeyedWork> works, const LaunchSite& site, hip::Event end);
  Work* place_for_list(std::size_t count, const LaunchSite& site);
  void deliver(std::span<const KeyedWork> works, Work* place, hip::Stream stream) const;
  void chain(const LaunchSite& first, const LaunchSite& second) const;

  Options options_;
  std::vector<BoundStep> steps_;
  int card_;
  hip::Function kernel_;
  hip::Function delivery_kernel_;
  std::size_t end_count_;
  std::uint32_t wave_threads_;
  std::uint32_t most_groups_;
  KernelOrder order_;
  hip::OwnedEvent handover_ = hip::create_event();
  const CopySchedule* copies_ = nullptr;
  std::vector<hip::DeviceMemory> memory_;
  std::size_t vram_bytes_ = 0;
  Work common_{};  ///< What all jobs share.
  std::span<Work> long_list_;
  std::vector<std::shared_ptr<std::byte>> graph_lists_;  ///< Those that no graph could hold.
  std::optional<SmallPlans> small_plans_;

  /// Of one op sequence.
  struct Calls {
    /// The journal's count of finished calls will reach this without any further launch or replay.
    std::atomic<std::uint64_t> due = 0;
    std::uint32_t last_capture = 0;
  };
  std::vector<Calls> calls_;
  std::atomic<bool> has_replays_ = false;
  /// A kernel may have had several communicators' calls on one track, last on this stream.
  std::atomic<bool> has_shared_tracks_ = false;
  std::atomic<hip::Stream> shared_stream_ = nullptr;
  std::uint64_t eager_calls_ = 0;
  std::atomic<hip::Stream> stream_ = nullptr;           ///< Of the last of those,
  std::atomic<std::uint64_t> calls_before_stream_ = 0;  ///< and how many had another.
  std::uint64_t started_at_last_look_ = 0;
  std::chrono::steady_clock::time_point last_movement_;
  std::optional<hip::Activity> activity_;
};

}  // namespace riser
