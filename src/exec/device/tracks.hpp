// Deals a kernel's workgroups out among the jobs of a group.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "exec/device/work.hpp"

namespace riser {

/// Names an op sequence alike on every rank that has a part in it.
struct SequenceKey {
  std::uint64_t communicator;
  int sender;  ///< Both are -1 for collectives.
  int receiver;

  static SequenceKey of(std::uint64_t communicator, int rank, OpSequence sequence);

  friend auto operator<=>(const SequenceKey&, const SequenceKey&) = default;
};

struct KeyedWork {
  SequenceKey key;
  Work work;
  std::size_t position = 0;  ///< Keeps the order within an op sequence.
  bool needs_one_workgroup = false;
};

/// Sorts the jobs into tracks, and returns the number of workgroups, which must all run at once.
///
/// Each op sequence gets a track, so that none waits behind another. Beyond `most_groups` op
/// sequences, several share one, in the order of their keys. The least unfinished key is then
/// running on all its ranks, so groups that match each other still cannot deadlock.
std::uint32_t assign_tracks(std::span<KeyedWork> works, std::uint32_t most_groups);

}  // namespace riser
