// Usable in kernels.
#pragma once

#include <cstdint>

namespace riser {

/// A sequence of calls, numbered from 1. Collectives are one, and so is each direction of Send and
/// Recv with each peer. Every call takes a number, even an empty one.
struct OpSequence {
  std::uint32_t index;

  static constexpr OpSequence collectives() { return {0}; }
  static constexpr OpSequence send_to(int peer) {
    return {1 + 2 * static_cast<std::uint32_t>(peer)};
  }
  static constexpr OpSequence receive_from(int peer) { return {send_to(peer).index + 1}; }
  static constexpr std::uint32_t count(int ranks) { return send_to(ranks).index; }

  [[nodiscard]] constexpr bool is_collective() const { return index == 0; }
  [[nodiscard]] constexpr bool sends() const { return index % 2 == 1; }
  /// For Send and Recv.
  [[nodiscard]] constexpr int peer() const { return static_cast<int>((index - 1) / 2); }
  /// Where a peer of `rank` has the calls that must match this sequence's.
  [[nodiscard]] constexpr OpSequence counterpart(int rank) const {
    return is_collective() ? *this : sends() ? receive_from(rank) : send_to(rank);
  }

  friend constexpr bool operator==(OpSequence, OpSequence) = default;
};

}  // namespace riser
