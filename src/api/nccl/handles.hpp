// An ncclComm_t is a number and not an address, so a stale or garbage one is safely refused, and
// one thread can abort a communicator while another is inside a call on it.
#pragma once

#include <memory>

#include "base/asymmetric_fence.hpp"
#include "comm/comm.hpp"
#include "rccl/rccl.h"

namespace riser::nccl {

class Handle;
struct Slot;

ncclComm_t add_handle(std::shared_ptr<Handle> handle);
std::shared_ptr<Handle> find_handle(ncclComm_t comm);
/// Does nothing if another thread was first.
void remove_handle(ncclComm_t comm);

/// Waits for a communicator that is still starting.
std::shared_ptr<Comm> comm_of(ncclComm_t comm);

/// comm_of() for the one thread that is moving data on the communicator. It takes no lock and
/// counts no reference, since either would wait for the last call's stores to reach the peer's
/// core.
class CommGuard {
 public:
  explicit CommGuard(ncclComm_t comm);
  CommGuard(const CommGuard&) = delete;
  CommGuard& operator=(const CommGuard&) = delete;
  ~CommGuard() { leave(); }

  [[nodiscard]] const std::shared_ptr<Comm>& comm() const;

 private:
  void leave() const;

  const AsymmetricFence* fence_;
  Slot* slot_;
};

/// Whether a process that this one was forked from made the communicator.
bool is_inherited(ncclComm_t comm);

}  // namespace riser::nccl
