#pragma once

#include <optional>

#include "base/deadline.hpp"

namespace riser::ccnuma {

/// Moves the queues of a transport that needs the CPU. A host rank calls it as it waits, which
/// spares it two changes of thread a hop. Otherwise the transport's own thread does the work.
class ProgressHook {
 public:
  /// Sends and receives what it can, and says whether any queue has changed.
  virtual bool pump() = 0;
  /// Sends what it can.
  virtual void send() = 0;
  /// Whether every message to this peer would now outlive this process.
  virtual bool has_flushed(int peer) = 0;
  /// For a rank that is about to sleep: the thread pumps meanwhile, and rings its doorbell.
  virtual void hand_over() = 0;
  /// For a card: a kernel is on its way, so the thread should look often.
  virtual void expect_work() = 0;
  /// Waits until closing would lose no message, and returns the peer that it still waits for at the
  /// timeout. A rank that is stopped waits only a moment, for the sake of its completed calls.
  virtual std::optional<int> drain(Timeout& timeout) = 0;

 protected:
  ~ProgressHook() = default;
};

}  // namespace riser::ccnuma
