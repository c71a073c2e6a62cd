#pragma once

#include <cstdint>
#include <vector>

#include "vgpu/line.hpp"

namespace riser::vgpu {

/// A direct-mapped cache that nothing snoops. Its owner says when a line is too old, and where
/// dirty bytes go.
class LineCache {
 public:
  struct Entry {
    LineWrite line{};  ///< Its mask is the dirty bytes.
    /// When the clean bytes were read, by the owner's clock. Zero for never.
    std::uint64_t filled_at = 0;
    std::uint32_t writers = 0;  ///< A bit for each wave that dirtied it.
  };

  /// A prime size spreads the power-of-two strides of kernels.
  explicit LineCache(std::size_t lines) : entries_(lines) {}

  /// The line's entry. Another line that was there is given to `write_back` if dirty.
  template <class WriteBack>
  Entry& claim(const LineAddress& address, WriteBack write_back) {
    Entry& entry = slot_of(address);
    if (entry.line.address.backing != address.backing) {
      clean(entry, write_back);
      entry.filled_at = 0;
    }
    entry.line.address = address;
    return entry;
  }

  /// The line's entry if it has one, or else null.
  Entry* find(const LineAddress& address) {
    Entry& entry = slot_of(address);
    return entry.line.address.backing == address.backing ? &entry : nullptr;
  }

  template <class WriteBack>
  static void clean(Entry& entry, WriteBack write_back) {
    if (entry.line.mask == 0) return;
    write_back(entry.line);
    entry.line.mask = 0;
  }

 private:
  Entry& slot_of(const LineAddress& address) {
    const auto line =
        static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(address.backing) / kLineBytes);
    return entries_[line % static_cast<std::uint32_t>(entries_.size())];
  }

  std::vector<Entry> entries_;
};

}  // namespace riser::vgpu
