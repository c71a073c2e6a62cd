// The slow steps in a communicator's life: now, at the end of the open group, or in the background.
#pragma once

#include <functional>
#include <memory>

#include "api/nccl/handle.hpp"

namespace riser::nccl {

struct AsyncJob {
  bool blocking;

  /// The communicator that the job acts on, and the one that it starts. Either may be null.
  std::shared_ptr<Handle> subject;
  std::shared_ptr<Handle> child;
  /// Returns the child's Comm.
  std::function<std::shared_ptr<Comm>()> work;
  /// Tells the other ranks if the work never begins.
  std::function<void(const Error&)> on_cancel = [](const Error&) {};
};

/// Returns ncclInProgress if the job has begun in the background. Its error is then left with the
/// handles, and else thrown.
ncclResult_t submit_async_job(AsyncJob job);

}  // namespace riser::nccl
