// Finds the calls of a group that share memory, and how they can still give the right result.
#pragma once

#include <memory>
#include <span>

#include "comm/comm.hpp"

namespace riser {

struct GroupedCall {
  std::shared_ptr<Comm> comm;
  Call call;
  Job job;
  hip::Stream stream;
  /// Equal for neighbours between which no inner group begins or ends.
  std::uint32_t section = 0;
  /// Half of a message to self whose two buffers are the same.
  bool stays_in_place = false;

  /// It starts when its rank's calls of earlier stages have ended.
  std::uint32_t stage = 0;
  /// A Send whose buffer a later call of its stage overwrites.
  bool needs_snapshot = false;
  /// A Recv whose whole buffer a later one of its stage overwrites, so that it lands elsewhere.
  bool is_discarded = false;
  /// A card's workgroups do not wait for each other between calls. If two calls deal the same
  /// memory out differently, their order holds only within one workgroup.
  bool needs_one_workgroup = false;

  [[nodiscard]] bool is_to_self() const;
  [[nodiscard]] bool needs_scratch() const { return needs_snapshot || is_discarded; }
};

/// Sets each call's stage and needs, so that the results are those of the order of the list. Fails
/// where the calls cannot be given that order. For n calls it takes time n log n.
void resolve_aliasing(std::span<GroupedCall> calls);

}  // namespace riser
