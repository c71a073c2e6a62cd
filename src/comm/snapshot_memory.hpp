#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "hip/runtime.hpp"

namespace riser {

/// Holds the old contents of buffers that a rank sends and overwrites in one group.
class SnapshotMemory {
 public:
  /// For one group. On a card, the memory outlasts the pointer until the group's kernels have run,
  /// and later groups reuse it, since a communicator's kernels run in order.
  std::shared_ptr<std::byte> reserve(std::size_t bytes, std::optional<int> card,
                                     hip::Stream stream);

 private:
  std::shared_ptr<std::byte> eager_;
  std::size_t eager_bytes_ = 0;

  // A replay may run at any time, so each graph owns its memory.
  std::weak_ptr<std::byte> captured_;
  std::size_t captured_bytes_ = 0;
  std::uint64_t capture_id_ = 0;
  std::vector<std::shared_ptr<std::byte>> kept_for_graphs_;  ///< Where a graph cannot own it.
};

}  // namespace riser
