#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>

#include "vgpu/scheduler.hpp"

namespace riser::vgpu {

class Event {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Record {
    StreamPoint point;
    std::shared_ptr<Time> time;  ///< Set when the point is reached.
  };

  Event(int owner, bool with_timing) : card(owner), timed(with_timing) {}

  StreamPoint record(Scheduler& scheduler, const std::shared_ptr<Stream>& stream,
                     std::vector<StreamPoint> after = {}) {
    auto time = std::make_shared<Time>();
    const auto stamp = [time, &scheduler, owner = card] {
      *time = scheduler.now(owner);
      return Progress::done;
    };
    const std::scoped_lock lock(mutex_);
    last_ = {scheduler.enqueue(stream, stamp, std::move(after)), time};
    return last_.point;
  }

  /// To a launch, whose end it then stands for. It tells no time.
  void bind(StreamPoint point) {
    const std::scoped_lock lock(mutex_);
    last_ = {std::move(point), nullptr};
  }

  [[nodiscard]] Record last() const {
    const std::scoped_lock lock(mutex_);
    return last_;
  }

  const int card;
  const bool timed;
  std::atomic<bool> destroyed = false;

 private:
  mutable std::mutex mutex_;
  Record last_;
};

}  // namespace riser::vgpu
