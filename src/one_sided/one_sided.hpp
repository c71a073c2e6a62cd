#pragma once

#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "one_sided/launcher.hpp"
#include "one_sided/targets.hpp"
#include "ras/watchdog.hpp"

namespace riser {

/// A put with its signal, a signal alone, or a wait for signals.
struct OneSidedRequest {
  int peer;
  std::uint32_t awaited_signals = 0;  ///< Zero for a put or a signal.
  std::span<const std::byte> source = {};
  std::uint64_t number = 0;  ///< Of the target's registration.
  std::uint64_t offset = 0;
  hip::Stream stream = nullptr;
  std::uint32_t target = 0;  ///< From prepare().
};

/// One rank's one-sided calls.
///
/// It calls no HIP and has no thread until the rank makes such a call, or a peer puts to it. The
/// thread then delivers what no call of the rank is there to deliver, and ends waits that are in
/// vain.
class OneSided {
 public:
  /// The watchdog outlives it.
  OneSided(Watchdog& watchdog, OneSidedLauncher::Options options, double timeout_seconds);
  OneSided(const OneSided&) = delete;
  OneSided& operator=(const OneSided&) = delete;
  ~OneSided();

  [[nodiscard]] Targets& targets() { return targets_; }

  /// Checks a request, and maps what it needs. For a put, it waits until the peer has registered
  /// the target.
  void prepare(OneSidedRequest& request);
  /// In order. Puts are delivered by the end of their batch.
  void run(std::span<const OneSidedRequest> requests);
  /// Waits for the rank's kernels.
  void finish();

 private:
  /// What the thread knows of the waits for one peer.
  struct Wait {
    double warned_seconds = 0;
    std::optional<double> seconds_when_gone;
  };

  static TargetDirectory& own_directory(const Mailboxes& mailboxes, int rank);
  OneSidedLauncher& launcher();
  TargetDirectory& directory_of(int peer);
  void find_target(OneSidedRequest& request);

  void start_thread_once();
  void serve() noexcept;
  bool deliver_mail(OneSidedLauncher& launcher);
  void check_waits(OneSidedControl& control);
  void check_wait(int peer, double seconds);

  Watchdog& watchdog_;
  OneSidedLauncher::Options options_;
  double timeout_seconds_;
  Mailboxes mailboxes_;
  Targets targets_;
  std::vector<bool> known_directories_;

  std::mutex launcher_mutex_;
  std::optional<OneSidedLauncher> launcher_;
  Watchdog::StopWord stop_;

  std::vector<Wait> waits_;
  std::atomic<std::uint64_t> last_wait_time_ = 0;
  hip::Activity activity_;
  std::atomic<bool> is_ending_ = false;
  std::mutex thread_mutex_;
  std::thread thread_;
  Watchdog::Subscription ticks_;
};

}  // namespace riser
