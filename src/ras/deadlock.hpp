// Proves that a rank's calls can never end: every rank that they wait for, however indirectly,
// waits too, and can start no call until then.
//
// A status table shows that for one communicator. But on a card, a call may be queued behind one of
// another communicator, whose status table the other ranks lack. Its rank then posts a distance:
// one more than the least that the open calls on its stream have. In a deadlock, distances grow
// without end. A shortest way to a rank that can go on passes no stream twice, so there is none
// once a distance exceeds the number of streams within it.
#pragma once

#include "status/backlog.hpp"
#include "status/ops.hpp"

namespace riser {

/// The nearest of the wait distances that a rank's calls lead to in this status table, its own
/// included.
WaitDistance nearest_wait_distance(const StatusTable& table, int rank);

bool proves_deadlock(const WaitDistance& nearest);

/// One rank's part in the proof, for its watchdog.
class DeadlockProver {
 public:
  DeadlockProver(const StatusTable& table, int rank) : table_(table), rank_(rank) {}
  DeadlockProver(const DeadlockProver&) = delete;
  DeadlockProver& operator=(const DeadlockProver&) = delete;
  ~DeadlockProver() { withdraw(); }

  /// Posts the rank's wait distance, and says whether it is deadlocked, as far as the others' are
  /// up to date. `is_stalled` says that it has open calls, and that none of them is recent.
  bool update(const Backlog& backlog, bool is_stalled);
  /// For a rank whose calls are over.
  void withdraw() noexcept;

 private:
  const StatusTable& table_;
  int rank_;
  bool is_listed_ = false;  ///< Among this process's ranks with open calls on a stream.
};

}  // namespace riser
