// A region as a kernel sees it. docs/regions.md states the memory model and its costs.
#pragma once

#include <cstdint>
#include <type_traits>

#include "riser/device.hpp"
#include "riser/device/region_sync.hpp"
#include "riser/region_view.hpp"

namespace riser {

/// Each thread makes its own, from the view that the kernel was given.
///
/// Any thread may read and write. The other functions are for the whole workgroup: all its threads
/// call them together, with the same arguments. They return false to all if a wait fails, or if
/// they would release a broken region. The kernel should then end, and Region::check() says why.
class RegionAccess {
 public:
  RISER_DEVICE explicit RegionAccess(const RegionView& view) : region_(view.tables) {}

  [[nodiscard]] RISER_DEVICE std::uint32_t rank() const { return region_.rank; }
  [[nodiscard]] RISER_DEVICE std::uint32_t ranks() const { return region_.ranks; }

  /// T has 4, 8 or 16 bytes, and `offset` is a multiple of that. A bad offset breaks the region,
  /// and reads as zero.
  template <class T>
  [[nodiscard]] RISER_DEVICE T read(std::uint64_t offset) const {
    if (!admits<T>(offset)) return T{};
    const detail::PageLocation location = detail::locate_page(region_, page_of(offset));
    if (!caches(location)) return device::load<T>(location.data + in_page(offset));
    return detail::RegionCache(region_).read<T>(page_of(offset), location, in_page(offset));
  }

  template <class T>
  RISER_DEVICE void write(std::uint64_t offset, T value) const {
    if (!admits<T>(offset)) return;
    const std::uint32_t page = page_of(offset);
    const detail::PageLocation location = detail::locate_page(region_, page);
    device::store(location.data + in_page(offset), value);
    if (caches(location)) detail::RegionCache(region_).update(page, in_page(offset), value);
    if (region_.dirty == nullptr) return;
    const std::uint64_t bit = std::uint64_t{1} << page % 64;
    detail::update_word(region_.dirty + page / 64,
                        [bit](std::uint64_t bits) { return bits | bit; });
  }

  /// The writes of this workgroup, and of earlier kernels on this rank, have reached their homes.
  [[nodiscard]] RISER_DEVICE bool release() const { return sync().release(); }

  /// This workgroup, and later kernels on this rank, now see every write that had been released.
  RISER_DEVICE void acquire() const {
    device::barrier();  // Perhaps only one thread has learnt of the release.
    sync().acquire();
  }

  /// Releases, then sets one of this rank's signals at rank `to`. Its values must grow.
  [[nodiscard]] RISER_DEVICE bool signal(std::uint32_t to, std::uint32_t slot,
                                         std::uint64_t value) const {
    return below(to, region_.ranks) && below(slot, region_.signals) &&
           sync().signal(to, slot, value);
  }

  /// Waits until that signal of rank `from` has reached `value`, then acquires.
  [[nodiscard]] RISER_DEVICE bool wait(std::uint32_t from, std::uint32_t slot,
                                       std::uint64_t value) const {
    return below(from, region_.ranks) && below(slot, region_.signals) &&
           sync().wait(from, slot, value);
  }

  /// Releases, meets every workgroup of the kernel on every rank, and acquires. All the kernel's
  /// workgroups must fit the card at once.
  [[nodiscard]] RISER_DEVICE bool barrier() const { return sync().barrier(); }

  /// Excludes every other workgroup on every rank, then acquires.
  [[nodiscard]] RISER_DEVICE bool lock(std::uint32_t index) const {
    return below(index, region_.locks) && sync().lock(index);
  }

  /// Releases, then lets the next one in.
  [[nodiscard]] RISER_DEVICE bool unlock(std::uint32_t index) const {
    return below(index, region_.locks) && sync().unlock(index);
  }

 private:
  [[nodiscard]] RISER_DEVICE detail::RegionSync sync() const { return detail::RegionSync(region_); }

  [[nodiscard]] RISER_DEVICE std::uint32_t page_of(std::uint64_t offset) const {
    return static_cast<std::uint32_t>(offset >> region_.page_shift);
  }
  [[nodiscard]] RISER_DEVICE std::uint32_t in_page(std::uint64_t offset) const {
    return static_cast<std::uint32_t>(offset) & ((1U << region_.page_shift) - 1);
  }
  [[nodiscard]] RISER_DEVICE bool caches(const detail::PageLocation& location) const {
    return region_.cache_sets != 0 && location.home != region_.local_home;
  }

  template <class T>
  [[nodiscard]] RISER_DEVICE bool admits(std::uint64_t offset) const {
    static_assert(
        std::is_trivially_copyable_v<T> && (sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16),
        "a region is read and written 4, 8 or 16 bytes at a time");
    if (offset % sizeof(T) == 0 && offset < region_.bytes && region_.bytes - offset >= sizeof(T))
      return true;
    detail::record_fault(region_, detail::RegionFault::bad_access, sizeof(T), offset);
    return false;
  }

  [[nodiscard]] RISER_DEVICE bool below(std::uint32_t value, std::uint32_t limit) const {
    if (value >= limit) detail::record_fault(region_, detail::RegionFault::bad_argument, 0, value);
    return value < limit;
  }

  detail::RegionTables region_;
};

}  // namespace riser
