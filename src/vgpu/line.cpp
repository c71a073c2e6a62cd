#include "vgpu/line.hpp"

#include <bit>
#include <cstring>

namespace riser::vgpu {
namespace {

/// Calls `word(offset)` for each aligned 8 bytes that the mask covers, and `rest(offset, bytes)`
/// for what remains, in aligned pieces of 4 bytes or 1.
template <class Word, class Rest>
void for_each_piece(ByteMask mask, Word word, Rest rest) {
  while (mask != 0) {
    const auto offset = static_cast<std::size_t>(std::countr_zero(mask));
    const int run = std::countr_one(mask >> offset);
    const std::size_t bytes = offset % 8 == 0 && run >= 8 ? 8 : offset % 4 == 0 && run >= 4 ? 4 : 1;
    if (bytes == 8) {
      word(offset);
    } else {
      rest(offset, bytes);
    }
    mask &= ~mask_of(offset, bytes);
  }
}

template <class T>
void store_atomically(std::byte* to, const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  __atomic_store_n(reinterpret_cast<T*>(to), value, __ATOMIC_RELEASE);
}

}  // namespace

void LineData::take(const LineData& from, ByteMask mask) {
  if (mask == kWholeLine) {
    *this = from;
    return;
  }
  for_each_piece(
      mask, [&](std::size_t at) { std::memcpy(bytes + at, from.bytes + at, 8); },
      [&](std::size_t at, std::size_t count) { std::memcpy(bytes + at, from.bytes + at, count); });
}

// A line's other bytes may belong to a neighbouring object, which a real cache reads as well.
__attribute__((no_sanitize("address", "thread"))) void read_memory(const std::byte* line,
                                                                   LineData& data) {
  for (std::size_t at = 0; at < kLineBytes; at += 8) {
    const std::uint64_t word =
        __atomic_load_n(reinterpret_cast<const std::uint64_t*>(line + at), __ATOMIC_ACQUIRE);
    std::memcpy(data.bytes + at, &word, sizeof word);
  }
}

void write_memory(std::byte* line, const LineData& data, ByteMask mask) {
  for_each_piece(
      mask, [&](std::size_t at) { store_atomically<std::uint64_t>(line + at, data.bytes + at); },
      [&](std::size_t at, std::size_t count) {
        (count == 4 ? store_atomically<std::uint32_t>
                    : store_atomically<std::uint8_t>)(line + at, data.bytes + at);
      });
}

}  // namespace riser::vgpu
