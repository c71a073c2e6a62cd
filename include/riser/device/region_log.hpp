// How ranks learn which of their copies are out of date. Not part of the API.
//
// A release appends the pages that its card has written to a circular log at the card's own home,
// and pushes the log's length to every inbox. An acquire reads the entries that are new to its
// card. Each entry names its position, so a reader can tell if it has been lapped. It then drops
// all pages.
#pragma once

#include <cstdint>

#include "riser/device/region_cache.hpp"

namespace riser::detail {

class RegionLog {
 public:
  RISER_DEVICE explicit RegionLog(const RegionTables& region) : region_(region) {}

  /// For a write within one page.
  RISER_DEVICE void note_write(const RegionPlace& place, std::uint32_t bytes) const {
    if (region_.dirty == nullptr) return;
    RegionCache(region_).forget(place, bytes);
    std::uint64_t* word = region_.dirty + place.page / 64;
    const std::uint64_t bit = std::uint64_t{1} << place.page % 64;
    if ((device::detail::load_card(word) & bit) == 0)
      device::detail::fetch_card<CardOp::bit_or>(word, bit);
  }

  [[nodiscard]] RISER_DEVICE std::uint64_t length() const {
    return device::detail::load_card(&region_.state->log_length);
  }

  /// For the whole workgroup, and for one of a card's at a time.
  RISER_DEVICE void append_written_pages() const {
    for (std::uint32_t word = device::thread_index(); word < region_.dirty_words;
         word += device::group_size()) {
      if (device::guard(device::detail::load_card(region_.dirty + word) != 0)) append(word);
    }
  }

  /// For the whole workgroup.
  RISER_DEVICE void drop_written_pages() const {
    if (region_.cache_sets == 0) return;
    auto& news = device::shared<News>();
    for (std::uint32_t first = 0; first < region_.ranks; first += kWriters) {
      const std::uint32_t writers =
          region_.ranks - first < kWriters ? region_.ranks - first : kWriters;
      for (std::uint32_t i = device::thread_index(); i < writers; i += device::group_size()) {
        news.of[i] = {
            device::detail::load_card(region_.log_seen + first + i),
            device::load_system(inbox_word(region_, region_.rank, first + i, kLogLengthWord))};
      }
      if (device::thread_index() == 0) news.is_lapped = false;
      device::barrier();
      for (std::uint32_t i = 0; i < writers; ++i) {
        if (!drop_entries(first + i, news.of[i])) news.is_lapped = true;
      }
      device::barrier();
      if (news.is_lapped) RegionCache(region_).drop_all();
      device::barrier();
      // Other workgroups skip what has been seen, so its pages must be gone by now.
      device::detail::drain();
      for (std::uint32_t i = device::thread_index(); i < writers; i += device::group_size())
        device::detail::fetch_card<CardOp::max>(region_.log_seen + first + i, news.of[i].end);
    }
  }

 private:
  using CardOp = device::detail::CardOp;

  static constexpr std::uint32_t kWriters = 8;
  static constexpr std::uint32_t kPageBits = 32 - kPageHomeBits;

  struct Span {
    std::uint64_t begin;
    std::uint64_t end;
  };

  struct News {
    Span of[kWriters];
    bool is_lapped;
  };

  static RISER_DEVICE std::uint64_t entry_for(std::uint64_t position, std::uint32_t page) {
    return (position + 1) << kPageBits | page;
  }

  [[nodiscard]] RISER_DEVICE std::uint64_t* slot_of(std::uint32_t writer,
                                                    std::uint64_t position) const {
    return reinterpret_cast<std::uint64_t*>(home_of(region_, writer).base + region_.log_offset) +
           (position & (region_.log_entries - 1));
  }

  RISER_DEVICE void append(std::uint32_t word) const {
    std::uint64_t bits = device::detail::fetch_card<CardOp::bit_and>(region_.dirty + word, 0);
    std::uint64_t position = device::detail::fetch_card<CardOp::add>(&region_.state->log_length,
                                                                     __builtin_popcountll(bits));
    for (; bits != 0; bits &= bits - 1, ++position) {
      const std::uint32_t page = 64 * word + static_cast<std::uint32_t>(__builtin_ctzll(bits));
      device::store_system(slot_of(region_.rank, position), entry_for(position, page));
    }
  }

  /// Drops this thread's share. False if the log does not have it.
  [[nodiscard]] RISER_DEVICE bool drop_entries(std::uint32_t writer, Span span) const {
    if (span.end > span.begin + region_.log_entries) return false;
    for (std::uint64_t position = span.begin + device::thread_index(); position < span.end;
         position += device::group_size()) {
      const std::uint64_t entry = device::load_system(slot_of(writer, position));
      const auto page = static_cast<std::uint32_t>(entry % (1U << kPageBits));
      if (entry != entry_for(position, page)) return false;
      RegionCache(region_).drop(page);
    }
    return true;
  }

  const RegionTables& region_;
};

}  // namespace riser::detail
