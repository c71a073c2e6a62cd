// What a kernel needs to reach a region. Usable in kernels.
#pragma once

#include <cstddef>
#include <cstdint>

namespace riser {
namespace detail {

/// One rank's share of a region: an inbox for each rank, the log of its writes, then the pages.
struct RegionHome {
  std::byte* base;
  std::uint32_t* hdp_flush;
};

enum class RegionFault : std::uint8_t {
  none,
  aborted,
  bad_access,
  bad_range,
  bad_index,
  bad_argument,
  signal,
  barrier,
  lock,
  atomic_lock,
  own_card,
  peer_left,  ///< The rank that it waited for takes no more part.
  destroyed
};

/// A fault fits one word, which also stops every wait, so that threads never mix their reports.
struct RegionStatus {
  static constexpr std::uint64_t kMaxNumber = (std::uint64_t{1} << 48) - 1;

  std::uint64_t word;

  static constexpr RegionStatus of(RegionFault fault, std::uint32_t rank, std::uint64_t number) {
    return {static_cast<std::uint64_t>(fault) | (rank & 0xff) << 8 |
            (number < kMaxNumber ? number : kMaxNumber) << 16};
  }
  [[nodiscard]] constexpr RegionFault fault() const {
    return static_cast<RegionFault>(word & 0xff);
  }
  [[nodiscard]] constexpr std::uint32_t rank() const { return word >> 8 & 0xff; }
  [[nodiscard]] constexpr std::uint64_t number() const { return word >> 16; }
};

/// One rank's words in host memory, which all ranks map.
struct alignas(256) RegionControl {
  std::uint64_t status;  ///< A RegionStatus. Once it is set, the rank takes no more part.
  std::uint64_t clock;   ///< The rank's.
  /// For warnings: RegionStatus words of long waits, with their ticks so far for a number.
  std::uint64_t peer_wait;
  std::uint64_t own_card_wait;
  /// What a status has no room for: a bad range's bytes, or a bad index and its table's rows.
  std::uint64_t details[2];
};

/// Words that only one card touches, with atomics. A mutex for each lock's word follows them.
struct RegionCardState {
  std::uint64_t gate;  ///< Barriers passed in the upper half, workgroups waiting in the lower.
  std::uint64_t releasing;
  std::uint64_t log_length;
};

// A writer's words in a rank's inbox. The signals' follow the locks'.
inline constexpr std::uint32_t kBarrierWord = 0;
inline constexpr std::uint32_t kLogLengthWord = 1;
inline constexpr std::uint32_t kFirstAtomicLockWord = 2;
inline constexpr std::uint32_t kMostAtomicLocks = 64;
inline constexpr std::uint32_t kFirstLockWord = kFirstAtomicLockWord + kMostAtomicLocks;

inline constexpr std::uint32_t kCacheWays = 4;
inline constexpr std::uint32_t kWordsPerMask = 32;
inline constexpr std::uint32_t kPageHomeBits = 8;

struct RegionTables {
  const RegionHome* homes;     ///< By rank.
  const std::uint32_t* pages;  ///< By page: its place in its home, and in the low bits that rank.
  std::uint64_t* dirty;        ///< A bit for each page written since the last release, or null.
  std::uint64_t* tags;         ///< By frame. See region_cache.hpp.
  std::uint64_t* pins;
  std::uint64_t* masks;
  std::byte* frames;
  std::uint64_t* log_seen;  ///< By rank: how much of its log this card has acted on.
  RegionCardState* state;
  RegionControl* control;  ///< This rank's, among all ranks' in their order.
  std::uint64_t bytes;
  std::uint64_t timeout_ticks;
  std::uint64_t log_offset;
  std::uint64_t pages_offset;
  std::uint32_t log_entries;  ///< A power of two.
  std::uint32_t inbox_bytes;
  std::uint32_t page_shift;
  std::uint32_t dirty_words;
  std::uint32_t cache_sets;
  std::uint32_t rank;
  std::uint32_t ranks;
  std::uint32_t signals;
  std::uint32_t locks;
  std::uint32_t atomic_lock_shift;  ///< Two to this power of those locks are in use.
  std::uint32_t local_home;         ///< This rank if its home is in its own VRAM, or else no rank.
};

}  // namespace detail

/// Pass it to a kernel by value, and make a RegionAccess from it there. It is valid on its own
/// rank, while its Region lives. The tag keeps a program that was built for other tables from
/// loading.
struct [[gnu::abi_tag("v2")]] RegionView {
  detail::RegionTables tables;  ///< Not part of the API.
};

}  // namespace riser
