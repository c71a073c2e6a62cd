// A queue as it lies in a window, for kernels and CPUs alike. Usable in kernels.
//
// A queue is a ring of slots with one writer. Message n goes to slot n % slots, and the writer then
// sets that slot's flag to n + 1. Each reader has a credit word, which it sets to the number of
// messages that it has finished with. The writer reuses a slot only when every credit allows it.
// Flags lie with the payload and credits with the writer, so that both sides poll locally.
#pragma once

#include <cstddef>
#include <cstdint>

#include "riser/device/bus.hpp"

namespace riser::ccnuma {

/// The largest cache line of any card. Words with different writers never share one.
inline constexpr std::uint32_t kLineBytes = 256;
/// A cache line of the CPU.
inline constexpr std::uint32_t kHostLineBytes = 64;

/// Says which call a message belongs to. Queues carry it without reading it.
struct Tag {
  std::uint64_t first;
  std::uint64_t second;

  friend constexpr bool operator==(const Tag&, const Tag&) = default;
};

/// Counters start just below their wrap, so that every run crosses it. Credits must be set to this.
inline constexpr std::uint64_t kFirstMessage = -std::uint64_t{16};

inline constexpr std::uint32_t kFlagOffset = 0;
/// Of the payload. Only a proxy needs it, since a reader knows what it expects.
inline constexpr std::uint32_t kSizeOffset = 8;
inline constexpr std::uint32_t kTagOffset = 16;
inline constexpr std::uint32_t kInlineOffset = 32;
inline constexpr std::uint32_t kInlineBytes = 32;

/// A tiny payload shares its flag's 64 bytes, which saves a CPU reader a cache miss.
constexpr std::uint32_t payload_offset(std::uint32_t bytes) {
  return bytes <= kInlineBytes ? kInlineOffset : kLineBytes;
}

/// In an LL slot, data travels in units of 8 bytes, each as two words.
inline constexpr std::uint32_t kUnitBytes = 8;

using device::detail::reached;

struct Geometry {
  std::uint32_t channels;  ///< Independent copies of each queue, one for each workgroup.
  std::uint32_t slots;     ///< A power of two.
  std::uint32_t slot_bytes;

  [[nodiscard]] constexpr std::size_t slot_stride() const { return kLineBytes + slot_bytes; }
  [[nodiscard]] constexpr std::size_t channel_bytes() const { return slots * slot_stride(); }
  [[nodiscard]] constexpr std::size_t slot_offset(std::uint64_t message) const {
    return (message & (slots - 1)) * slot_stride();
  }
  /// The credit that frees a slot for this message.
  [[nodiscard]] constexpr std::uint64_t credit_for(std::uint64_t message) const {
    return message + 1 - slots;
  }
};

/// One end of one channel of a queue. It is private to the executor that uses it.
struct Endpoint {
  std::byte* slots;
  /// A reader's own credit word. For the writer, the first of `readers` words, a line apart.
  std::uint64_t* credits;
  /// The reader's HDP flush register where the slots lie in its VRAM and need it, or else null.
  std::uint32_t* hdp_flush;
  std::uint32_t readers;
  std::uint32_t slot_bytes;
  /// The number of the next message.
  std::uint64_t position;
  /// The least credit that the writer last saw, which spares it most polls.
  std::uint64_t credit;
  /// For a queue that gets its network buffer on first use: the word in host memory that then holds
  /// that buffer's address. `slots` is null until the executor has read that.
  const std::uint64_t* grant = nullptr;
  /// On a card: the launch that is using it, or zero.
  std::uint64_t owner = 0;
};

static_assert(sizeof(Endpoint) == 64, "in a table, its position and owner must share a line");

constexpr std::uint64_t* credit_word(std::uint64_t* credits, std::uint64_t reader) {
  return credits + reader * (kLineBytes / sizeof(std::uint64_t));
}

}  // namespace riser::ccnuma
