// A card's copies of remote pages, shared by all its threads. Not part of the API.
//
// A frame's tag holds a page and a generation, so evicting or dropping a page is one change of tag.
// A bit for each 4-byte word says whether the frame has it, and those bits lie in masks beside the
// generation in which they were set. A miss fetches only what was asked for: any other word might
// be changing, and its copy would outlive the release that announces the change.
//
// A thread pins a frame while it uses the data. The pins of two generations exclude each other, and
// the loser goes to the page's home instead, so no thread ever waits for another.
#pragma once

#include <cstddef>
#include <cstdint>

#include "riser/device/region_pages.hpp"

namespace riser::detail {

class RegionCache {
 public:
  /// The whole words of a range, which is all that a frame keeps of it, and where they are.
  struct Copy {
    std::byte* address;  ///< Of the range's first byte. Null if the cache takes no part.
    std::uint32_t frame;
    std::uint32_t generation;
    std::uint32_t first_word;
    std::uint32_t end_word;
    bool is_hit;  ///< Otherwise the caller stores the words there.
  };

  RISER_DEVICE explicit RegionCache(const RegionTables& region) : region_(region) {}

  /// For a range within one page. The copy stays pinned until finish().
  [[nodiscard]] RISER_DEVICE Copy look_up(const RegionPlace& place, std::uint32_t bytes) const {
    Copy copy{nullptr, 0, 0, (place.in_page + 3) / 4, (place.in_page + bytes) / 4, false};
    if (!serves(place) || copy.first_word >= copy.end_word) return copy;
    const Frame frame = claim(place.page);
    if (frame.generation == 0 || !pin(frame)) return copy;
    copy.address =
        region_.frames + (std::uint64_t{frame.index} << region_.page_shift) + place.in_page;
    copy.frame = frame.index;
    copy.generation = frame.generation;
    copy.is_hit = true;
    for_each_mask(frame.index, copy.first_word, copy.end_word,
                  [&](const std::uint64_t* mask, std::uint32_t bits) RISER_INLINE {
                    const std::uint64_t seen = device::detail::load_card(mask);
                    if (upper(seen) != frame.generation || (lower(seen) & bits) != bits)
                      copy.is_hit = false;
                  });
    if (copy.is_hit) device::detail::acquire_card();
    return copy;
  }

  /// After every access to the copy, by this thread or before a barrier.
  RISER_DEVICE void finish(const Copy& copy) const {
    if (copy.address == nullptr) return;
    device::detail::drain();
    if (!copy.is_hit) {
      for_each_mask(copy.frame, copy.first_word, copy.end_word,
                    [&](std::uint64_t* mask, std::uint32_t bits) RISER_INLINE {
                      device::detail::fetch_card<CardOp::max>(mask, join(copy.generation, 0));
                      device::detail::fetch_card<CardOp::bit_or>(mask, bits);
                    });
      device::detail::drain();
    }
    unpin(copy.frame);
  }

  /// For this card's own write, whose words the next read must fetch.
  RISER_DEVICE void forget(const RegionPlace& place, std::uint32_t bytes) const {
    if (!serves(place)) return;
    const Frame frame = search(place.page).found;
    if (!device::guard(frame.generation != 0)) return;
    for_each_mask(frame.index, place.in_page / 4, (place.in_page + bytes + 3) / 4,
                  [](std::uint64_t* mask, std::uint32_t bits) RISER_INLINE {
                    device::detail::fetch_card<CardOp::bit_and>(mask, ~std::uint64_t{bits});
                  });
  }

  RISER_DEVICE void drop(std::uint32_t page) const {
    const Frame frame = search(page).found;
    if (device::guard(frame.generation != 0)) renew(frame.index, join(page + 1, frame.generation));
  }

  /// For the whole workgroup.
  RISER_DEVICE void drop_all() const {
    for (std::uint32_t frame = device::thread_index(); frame < region_.cache_sets * kCacheWays;
         frame += device::group_size()) {
      const std::uint64_t tag = device::detail::load_card(region_.tags + frame);
      if (device::guard(upper(tag) != 0)) renew(frame, tag);
    }
  }

 private:
  using CardOp = device::detail::CardOp;

  /// Old masks would match again if generations wrapped, so a set that gets here takes no more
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

  static RISER_DEVICE std::uint32_t upper(std::uint64_t word) {
    return static_cast<std::uint32_t>(word >> 32);
  }
  static RISER_DEVICE std::uint32_t lower(std::uint64_t word) {
    return static_cast<std::uint32_t>(word);
  }
  static RISER_DEVICE std::uint64_t join(std::uint32_t high, std::uint32_t low) {
    return std::uint64_t{high} << 32 | low;
  }

  [[nodiscard]] RISER_DEVICE bool serves(const RegionPlace& place) const {
    return region_.cache_sets != 0 && place.home != region_.local_home;
  }

  template <class Visit>
  RISER_DEVICE void for_each_mask(std::uint32_t frame, std::uint32_t word, std::uint32_t end,
                                  Visit visit) const {
    std::uint64_t* masks =
        region_.masks + (std::uint64_t{frame} << region_.page_shift) / (4 * kWordsPerMask);
    while (word < end) {
      const std::uint32_t room = kWordsPerMask - word % kWordsPerMask;
      const std::uint32_t count = end - word < room ? end - word : room;
      visit(masks + word / kWordsPerMask, ~0U >> (kWordsPerMask - count) << word % kWordsPerMask);
      word += count;
    }
  }

  [[nodiscard]] RISER_DEVICE Search search(std::uint32_t page) const {
    const std::uint32_t first = page % region_.cache_sets * kCacheWays;
    std::uint64_t tags[kCacheWays];
    for (std::uint32_t way = 0; way < kCacheWays; ++way)
      tags[way] = device::detail::load_card(region_.tags + first + way);
    Search result{{0, 0}, first, tags[0], 0};
    for (std::uint32_t way = 0; way < kCacheWays; ++way) {
      const std::uint64_t tag = tags[way];
      if (upper(tag) == page + 1) result.found = {first + way, lower(tag)};
      if (lower(tag) > result.newest_generation) result.newest_generation = lower(tag);
      if (lower(tag) < lower(result.oldest_tag)) {
        result.oldest = first + way;
        result.oldest_tag = tag;
      }
    }
    return result;
  }

  /// Threads that miss one page together pick the same victim, so the page gets only one frame.
  [[nodiscard]] RISER_DEVICE Frame claim(std::uint32_t page) const {
    for (;;) {
      const Search set = search(page);
      if (set.found.generation != 0 || set.newest_generation == kLastGeneration) return set.found;
      const Frame frame{set.oldest, set.newest_generation + 1};
      if (device::compare_exchange(region_.tags + frame.index, set.oldest_tag,
                                   join(page + 1, frame.generation)) == set.oldest_tag)
        return frame;
    }
  }

  /// Empties a frame. A lost race means that another thread has just done so.
  RISER_DEVICE void renew(std::uint32_t frame, std::uint64_t tag) const {
    device::compare_exchange(region_.tags + frame, tag,
                             lower(tag) != kLastGeneration ? tag + 1 : kLastGeneration);
  }

  /// A frame's pins are a generation and a count.
  [[nodiscard]] RISER_DEVICE bool pin(Frame frame) const {
    std::uint64_t* pins = region_.pins + frame.index;
    for (std::uint64_t seen = device::detail::load_card(pins); upper(seen) != frame.generation;) {
      if (upper(seen) > frame.generation || device::guard(lower(seen) != 0)) return false;
      const std::uint64_t found = device::compare_exchange(pins, seen, join(frame.generation, 1));
      if (found == seen) return true;
      seen = found;
    }
    if (upper(device::detail::fetch_card<CardOp::add>(pins, 1)) == frame.generation) return true;
    unpin(frame.index);
    return false;
  }

  RISER_DEVICE void unpin(std::uint32_t frame) const {
    device::detail::fetch_card<CardOp::add>(region_.pins + frame, ~std::uint64_t{0});
  }

  const RegionTables& region_;
};

}  // namespace riser::detail
