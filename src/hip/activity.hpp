// Tells a thread that is about to free memory whether Riser's kernels are still at work.
//
// The runtime's frees wait for each of the card's streams while they hold its lock, and so block
// launches on it. A kernel that waits for a peer may be waiting for just such a launch.
#pragma once

#include <functional>

namespace riser::hip {

/// One source of kernels.
class Activity {
 public:
  /// One thread at a time may call `is_busy`, for as long as this lives.
  explicit Activity(std::function<bool()> is_busy);
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity();

  /// While one lives, this thread's frees wait, holding no lock, until no source is busy.
  class DeferredFreeScope {
   public:
    DeferredFreeScope();
    DeferredFreeScope(const DeferredFreeScope&) = delete;
    DeferredFreeScope& operator=(const DeferredFreeScope&) = delete;
    ~DeferredFreeScope();

   private:
    bool outer_;
  };

  static void before_free() noexcept;

 private:
  static bool is_any_busy();

  std::function<bool()> is_busy_;
};

}  // namespace riser::hip
