// A card's copies of remote pages, shared by all its threads. Not part of the API.
//
// A frame's tag holds a page and a generation. Every four bytes of data lie beside the generation
// in which they were fetched, in one 8-byte word that cannot tear. So a word proves itself, a miss
// fetches only what was asked for, evicting or dropping a page is one change of tag, and no thread
// ever waits for another.
//
// Before a page gets a frame, the sum of its versions is noted as the frame's baseline. A later
// write to anything fetched raises a version after that, which is how an acquire finds out.
#pragma once

#include <cstddef>
#include <cstdint>

#include "riser/device.hpp"
#include "riser/region_view.hpp"

namespace riser::detail {

/// Where a page and its versions lie, one 4-byte version for each writer.
struct PageLocation {
  std::byte* data;
  std::uint32_t* versions;
  std::uint32_t home;
};

RISER_DEVICE RegionHome home_of(const RegionTables& region, std::uint32_t rank) {
  return device::load<RegionHome>(region.homes + rank);
}

RISER_DEVICE PageLocation locate_page(const RegionTables& region, std::uint32_t page) {
  const auto entry = device::load<std::uint32_t>(region.pages + page);
  const std::uint32_t home = entry % (1U << kPageHomeBits);
  const std::uint64_t place = entry >> kPageHomeBits;
  std::byte* base = home_of(region, home).base;
  return {base + region.pages_offset + (place << region.page_shift),
          reinterpret_cast<std::uint32_t*>(base + region.versions_offset) + place * region.ranks,
          home};
}

class RegionCache {
 public:
  RISER_DEVICE explicit RegionCache(const RegionTables& region) : region_(region) {}

  template <class T>
  RISER_DEVICE T read(std::uint32_t page, const PageLocation& location,
                      std::uint32_t in_page) const {
    const Frame frame = claim(page, location);
    if (frame.generation == 0) return device::load<T>(location.data + in_page);
    const std::uint64_t* stamped = words_of(frame, in_page);
    Words<T> value;
    bool hit = true;
    for (std::uint32_t i = 0; i < sizeof(T) / 4; ++i) {
      const auto word = device::detail::load_untorn(stamped + i);
      value.words[i] = upper(word);
      hit = hit && lower(word) == frame.generation;
    }
    if (hit) return __builtin_bit_cast(T, value);
    const auto fetched = device::load<T>(location.data + in_page);
    keep(frame, in_page, fetched);
    return fetched;
  }

  /// Keeps the copy, if there is one, in step with this card's own write.
  template <class T>
  RISER_DEVICE void update(std::uint32_t page, std::uint32_t in_page, T value) const {
    const Frame frame = search(page).found;
    if (device::guard(frame.generation != 0)) keep(frame, in_page, value);
  }

  /// For the whole workgroup. A lost race means that another thread has just dropped the page.
  RISER_DEVICE void drop_changed_pages() const {
    const std::uint32_t frames = region_.cache_sets * kCacheWays;
    for (std::uint32_t frame = device::thread_index(); frame < frames;
         frame += device::group_size()) {
      const std::uint64_t tag = device::load_system(region_.tags + frame);
      if (upper(tag) == 0) continue;
      const std::uint32_t version = version_of(locate_page(region_, upper(tag) - 1));
      if (device::guard(device::load_system(region_.baselines + frame) !=
                        join(version, lower(tag)))) {
        retag(frame, tag, lower(tag) != kLastGeneration ? tag + 1 : kLastGeneration, version);
      }
    }
  }

 private:
  /// Old words would match again if generations wrapped, so a set that gets here takes no more
  /// pages.
  static constexpr std::uint32_t kLastGeneration = 0xffff'ffff;

  struct Frame {
    std::uint32_t index;
    std::uint32_t generation;  ///< Zero for no frame.
  };

  struct Search {
    Frame found;
    std::uint32_t oldest;
    std::uint64_t oldest_tag;
    std::uint32_t newest_generation;
  };

  template <class T>
  struct Words {
    std::uint32_t words[sizeof(T) / 4];
  };

  static RISER_DEVICE std::uint32_t upper(std::uint64_t word) {
    return static_cast<std::uint32_t>(word >> 32);
  }
  static RISER_DEVICE std::uint32_t lower(std::uint64_t word) {
    return static_cast<std::uint32_t>(word);
  }
  static RISER_DEVICE std::uint64_t join(std::uint32_t high, std::uint32_t low) {
    return std::uint64_t{high} << 32 | low;
  }

  [[nodiscard]] RISER_DEVICE std::uint64_t* words_of(Frame frame, std::uint32_t in_page) const {
    return region_.frames + ((std::uint64_t{frame.index} << region_.page_shift) + in_page) / 4;
  }

  template <class T>
  RISER_DEVICE void keep(Frame frame, std::uint32_t in_page, T value) const {
    const auto parts = __builtin_bit_cast(Words<T>, value);
    for (std::uint32_t i = 0; i < sizeof(T) / 4; ++i) {
      device::detail::store_untorn(words_of(frame, in_page) + i,
                                   join(parts.words[i], frame.generation));
    }
  }

  /// Versions only grow, so their sum changes when any of them does.
  [[nodiscard]] RISER_DEVICE std::uint32_t version_of(const PageLocation& location) const {
    std::uint32_t sum = 0;
    const auto of = [&](std::uint32_t writer) {
      return writer < region_.ranks ? device::load_system(location.versions + writer) : 0;
    };
    for (std::uint32_t writer = 0; writer < region_.ranks; writer += 4) {
      // Four at a time, so that their round trips overlap.
      const std::uint32_t versions[] = {of(writer), of(writer + 1), of(writer + 2), of(writer + 3)};
      sum += versions[0] + versions[1] + versions[2] + versions[3];
    }
    return sum;
  }

  [[nodiscard]] RISER_DEVICE Search search(std::uint32_t page) const {
    const std::uint32_t first = page % region_.cache_sets * kCacheWays;
    Search result{{0, 0}, first, ~std::uint64_t{0}, 0};
    for (std::uint32_t frame = first; frame != first + kCacheWays; ++frame) {
      const std::uint64_t tag = device::load_system(region_.tags + frame);
      if (upper(tag) == page + 1) result.found = {frame, lower(tag)};
      if (lower(tag) > result.newest_generation) result.newest_generation = lower(tag);
      if (frame == first || lower(tag) < lower(result.oldest_tag)) {
        result.oldest = frame;
        result.oldest_tag = tag;
      }
    }
    return result;
  }

  /// Threads that miss one page together pick the same victim, so the page gets only one frame.
  [[nodiscard]] RISER_DEVICE Frame claim(std::uint32_t page, const PageLocation& location) const {
    for (;;) {
      const Search set = search(page);
      if (set.found.generation != 0 || set.newest_generation == kLastGeneration) return set.found;
      const std::uint32_t version = version_of(location);
      device::acquire();  // The baseline must be older than anything that is fetched under it.
      const Frame frame{set.oldest, set.newest_generation + 1};
      if (retag(frame.index, set.oldest_tag, join(page + 1, frame.generation), version))
        return frame;
    }
  }

  RISER_DEVICE bool retag(std::uint32_t frame, std::uint64_t from, std::uint64_t to,
                          std::uint32_t version) const {
    if (device::compare_exchange(region_.tags + frame, from, to) != from) return false;
    device::store_system(region_.baselines + frame, join(version, lower(to)));
    return true;
  }

  const RegionTables& region_;
};

}  // namespace riser::detail
