#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "api/torch/operation.hpp"

namespace riser::pytorch {

/// The memory that a group's unfinished collectives and receives use. Sends need no entry, since
/// the Runner copies one whose tensor is about to change.
class OpenWork {
 public:
  /// A message of up to `chunk_bytes` lands whole.
  explicit OpenWork(std::uint64_t chunk_bytes) : chunk_bytes_(chunk_bytes) {}

  /// Fails if the operation would run beside another, and one changes memory that the other uses.
  /// Waiting for the other instead could deadlock.
  void add(const Operation& operation);

 private:
  using Entry = std::weak_ptr<const Footprint>;

  struct Receive {
    Entry footprint;
    int peer;
    std::int64_t tag;
    const std::byte* data;
    std::uint64_t bytes;
  };

  std::uint64_t chunk_bytes_;
  std::deque<Entry> collectives_;
  std::vector<Receive> receives_;
};

}  // namespace riser::pytorch
