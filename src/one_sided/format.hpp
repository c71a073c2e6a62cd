// The memory that one-sided calls use. Usable in kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/vocabulary.hpp"

namespace riser {

/// So many of a rank's registered buffers can take puts at once.
inline constexpr std::uint32_t kMostTargets = 1024;

/// What one rank sends another, in shared host memory: a circle of chunks, and a count of signals.
struct Mailbox {
  static constexpr std::uint32_t kSlots = 4;
  static constexpr std::uint32_t kChunkBytes = 128 << 10;

  struct Header {
    std::uint64_t number;  ///< Of the registration.
    std::uint64_t offset;
    std::uint32_t target;  ///< Where the registration lies in its rank's table.
    std::uint32_t bytes;
  };

  alignas(256) std::uint64_t sent;
  std::uint64_t signals;                 ///< Each follows the chunks before it.
  alignas(256) std::uint64_t delivered;  ///< The only word that the receiver writes.
  alignas(256) Header headers[kSlots];
  alignas(256) std::byte chunks[kSlots][kChunkBytes];
};

/// A rank's own words in host memory, for its kernels and its thread.
struct OneSidedControl {
  struct Target {
    std::uint64_t number;  ///< Zero for none. It is written last.
    std::uint64_t address;
    std::uint64_t bytes;
  };

  std::uint64_t stop;
  std::uint64_t clock;
  std::uint64_t refused;                ///< One more than a rank whose put had no target here.
  std::uint64_t waits[kMaxRanks];       ///< By peer: one more than the ticks of a long wait for it.
  std::uint64_t deliveries[kMaxRanks];  ///< By peer: one more than the chunk being delivered.
  Target targets[kMostTargets];
};

/// A rank's words about one peer, which only its own card touches, with atomics.
struct OneSidedPeerState {
  // A count of chunks, above a bit that a workgroup sets while it adds to them.
  std::uint64_t sending;
  std::uint64_t delivering;
  std::uint64_t sent_signals;
  std::uint64_t awaited_signals;
};

/// One launch. It may put to its first peer, and then waits for all of them.
struct OneSidedCall {
  static constexpr std::uint32_t kMostPeers = 8;
  static constexpr std::uint32_t kThreads = 256;

  struct Peer {
    Mailbox* outgoing;
    Mailbox* incoming;
    std::uint32_t rank;
    std::uint32_t signals;  ///< To wait for.
  };

  OneSidedControl* control;
  OneSidedPeerState* states;  ///< By rank.
  const std::byte* source;
  std::uint64_t bytes;
  std::uint64_t number;
  std::uint64_t offset;
  std::uint32_t target;
  std::uint32_t peer_count;
  bool puts;             ///< And signals.
  bool awaits_delivery;  ///< Of all that has been put to the peers.
  bool delivers;         ///< What the peers have sent so far, unless another kernel is doing that.
  Peer peers[kMostPeers];
};

}  // namespace riser
