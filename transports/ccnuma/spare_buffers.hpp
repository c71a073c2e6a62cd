// Lets host ranks write each message where they last read one.
//
// A line that the reader still has in its cache must be taken back before the writer can fill it
// again, so a fixed slot costs two trips between cores for each message. Here the reader keeps the
// buffer, gives the queue a cold one in exchange, and fills the warm one with its own next message.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "transports/ccnuma/placement.hpp"

namespace riser::ccnuma {

/// A place in a host window, by the same number in every process.
using BufferName = std::uint32_t;

/// The buffers that one rank holds outside any queue, from the warmest to the coldest.
class SpareBuffers {
 public:
  static constexpr std::uint32_t kCount = 4;
  /// A buffer may wander to any rank of its node, and each has to map its pages.
  static constexpr std::size_t kMaxNodeRanks = 8;

  static constexpr std::size_t room_bytes(const Geometry& geometry) {
    return kCount * geometry.slot_stride();
  }

  /// `windows` is by rank, and has all of the node's. `room` lies in this rank's host window.
  SpareBuffers(std::span<const Windows> windows, std::byte* room, const Geometry& geometry) {
    for (const Windows& each : windows) {
      if (std::byte* base = each.base[TransportKind::host]) bases_.at(ranks_++) = base;
    }
    for (std::uint32_t i = 0; i < kCount; ++i)
      held_[i] = name_of(room + i * geometry.slot_stride());
  }

  [[nodiscard]] std::byte* address_of(BufferName name) const {
    return bases_[name % kMaxNodeRanks] + name / kMaxNodeRanks * std::size_t{kLineBytes};
  }

  /// For an address in any of the windows, at the start of a line.
  [[nodiscard]] BufferName name_of(const std::byte* address) const {
    const auto distance = [&](std::size_t window) {
      return reinterpret_cast<std::uintptr_t>(address) -
             reinterpret_cast<std::uintptr_t>(bases_[window]);
    };
    std::size_t nearest = 0;
    for (std::size_t window = 1; window < ranks_; ++window) {
      if (distance(window) < distance(nearest)) nearest = window;
    }
    return static_cast<BufferName>(distance(nearest) / kLineBytes * kMaxNodeRanks + nearest);
  }

  BufferName warmest_for(BufferName cold) {
    return std::exchange(held_[warmest_-- % kCount], cold);
  }
  BufferName coldest_for(BufferName warm) {
    return std::exchange(held_[++warmest_ % kCount], warm);
  }

 private:
  std::array<std::byte*, kMaxNodeRanks> bases_{};
  std::size_t ranks_ = 0;
  std::array<BufferName, kCount> held_{};
  std::uint32_t warmest_ = 0;
};

}  // namespace riser::ccnuma
