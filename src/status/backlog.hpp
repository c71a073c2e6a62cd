#pragma once

#include <cstdint>
#include <optional>

namespace riser {

/// What an executor knows of its calls beyond the journal, for the proof of a deadlock.
struct Backlog {
  struct Stream {
    int card;
    std::uintptr_t handle;

    friend bool operator==(const Stream&, const Stream&) = default;
  };

  /// Only the end of an open call lets another start, or else that of one on `stream`.
  bool is_in_order = false;
  bool has_unstarted = false;  ///< Calls that are queued on a card.
  /// Where its open calls may hold up others'. If it is in order, all its unfinished calls are
  /// there.
  std::optional<Stream> stream = {};
};

}  // namespace riser
