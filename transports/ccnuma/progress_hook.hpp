#pragma once

namespace riser::ccnuma {

/// Lets a host rank carry its own network buffers' traffic, which spares it two changes of thread a
/// hop.
class ProgressHook {
 public:
  /// Sends and receives what it can, and says whether any queue has changed.
  virtual bool pump() = 0;
  /// Sends what it can.
  virtual void send() = 0;
  /// Whether every message to this peer would now outlive this process.
  virtual bool has_flushed(int peer) = 0;
  /// For a rank that is about to sleep: a thread pumps meanwhile, and rings its doorbell.
  virtual void hand_over() = 0;

 protected:
  ~ProgressHook() = default;
};

}  // namespace riser::ccnuma
