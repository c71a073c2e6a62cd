// The unit in which the model caches and moves memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "vgpu/rig.hpp"

namespace riser::vgpu {

inline constexpr std::size_t kLineBytes = 64;

/// A bit for each byte of a line.
using ByteMask = std::uint64_t;
inline constexpr ByteMask kWholeLine = ~ByteMask{0};

constexpr ByteMask mask_of(std::size_t offset, std::size_t bytes) {
  return (bytes == kLineBytes ? kWholeLine : (ByteMask{1} << bytes) - 1) << offset;
}

struct LineData {
  alignas(8) std::byte bytes[kLineBytes];

  void take(const LineData& from, ByteMask mask);
};

/// Which line, and what a cache needs to know of its memory.
struct LineAddress {
  std::byte* backing = nullptr;
  std::int8_t home = kHost;
  bool cached = false;
  bool is_hdp_register = false;
};

struct LineWrite {
  LineAddress address;
  ByteMask mask;
  LineData data;
  bool is_flag = false;  ///< A system-scope store.

  [[nodiscard]] bool overlaps(const LineAddress& line, ByteMask bytes) const {
    return address.backing == line.backing && (mask & bytes) != 0;
  }
};

/// These reach the memory itself, which other processes share. An aligned word never tears.
void read_memory(const std::byte* line, LineData& data);
void write_memory(std::byte* line, const LineData& data, ByteMask mask);

}  // namespace riser::vgpu
