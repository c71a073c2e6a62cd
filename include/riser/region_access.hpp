// A region as a kernel sees it. docs/regions.md states the memory model and its costs.
#pragma once

#include <cstdint>
#include <type_traits>

#include "riser/device.hpp"
#include "riser/device/region_copy.hpp"
#include "riser/device/region_sync.hpp"
#include "riser/region_view.hpp"

namespace riser {

/// Each thread makes its own, from the view that the kernel was given.
///
/// Any thread may read, write and use atomics. The other functions are for the whole workgroup: all
/// its threads call them together, with the same arguments. They return false to all if a wait
/// fails, or if they would release a broken region. The kernel should then end, and Region::check()
/// says why.
class RegionAccess {
 public:
  RISER_DEVICE explicit RegionAccess(const RegionView& view) : region_(view.tables) {}

  [[nodiscard]] RISER_DEVICE std::uint32_t rank() const { return region_.rank; }
  [[nodiscard]] RISER_DEVICE std::uint32_t ranks() const { return region_.ranks; }

  /// T has 1, 2, 4, 8 or 16 bytes, and `offset` is a multiple of that. A bad offset breaks the
  /// region, and reads as zero.
  template <class T>
  [[nodiscard]] RISER_DEVICE T read(std::uint64_t offset) const {
    if (!admits<T>(offset)) return T{};
    const detail::RegionPlace place = detail::locate(region_, offset);
    if constexpr (sizeof(T) < 4) return device::load<T>(place.address);
    const detail::RegionCache cache(region_);
    const detail::RegionCache::Copy copy = cache.look_up(place, sizeof(T));
    const auto value = device::load<T>(copy.is_hit ? copy.address : place.address);
    if (copy.address != nullptr && !copy.is_hit) device::store(copy.address, value);
    cache.finish(copy);
    return value;
  }

  template <class T>
  RISER_DEVICE void write(std::uint64_t offset, T value) const {
    if (!admits<T>(offset)) return;
    const detail::RegionPlace place = detail::locate(region_, offset);
    device::store(place.address, value);
    detail::RegionLog(region_).note_write(place, sizeof(T));
  }

  /// Adds to an integer or a floating-point number of 4 or 8 bytes, and returns what it held. It is
  /// atomic with the atomics and scatter_add of all ranks, and neither releases nor acquires.
  /// Integers wrap. If it breaks the region, or has to wait in a broken one, it returns zero.
  template <class T>
  RISER_DEVICE T fetch_add(std::uint64_t offset, T amount) const {
    static_assert(std::is_arithmetic_v<T>);
    return update<T>(offset, [amount](Bits<T> old) RISER_INLINE -> Bits<T> {
      if constexpr (std::is_integral_v<T>) return old + static_cast<Bits<T>>(amount);
      return __builtin_bit_cast(Bits<T>, static_cast<T>(__builtin_bit_cast(T, old) + amount));
    });
  }

  /// Stores `desired` if the 4 or 8 bytes equal those of `expected`. Otherwise it is as fetch_add.
  template <class T>
  RISER_DEVICE T compare_exchange(std::uint64_t offset, T expected, T desired) const {
    return update<T>(offset, [=](Bits<T> old) RISER_INLINE {
      return old == __builtin_bit_cast(Bits<T>, expected) ? __builtin_bit_cast(Bits<T>, desired)
                                                          : old;
    });
  }

  /// Copies a range of any size and alignment out of the region. `target` is not in LDS. A range
  /// that reaches outside breaks the region, and nothing is copied.
  [[nodiscard]] RISER_DEVICE bool get(std::uint64_t offset, void* target,
                                      std::uint64_t bytes) const {
    return copy(detail::RegionCopy::Direction::get, offset, target, bytes);
  }

  /// Copies a range into the region, likewise.
  [[nodiscard]] RISER_DEVICE bool put(std::uint64_t offset, const void* source,
                                      std::uint64_t bytes) const {
    return copy(detail::RegionCopy::Direction::put, offset, const_cast<void*>(source), bytes);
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

  template <class T>
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

  template <class T, class Change>
  RISER_DEVICE T update(std::uint64_t offset, Change change) const {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "an atomic has 4 or 8 bytes");
    Bits<T> old = 0;
    if (admits<T>(offset)) {
      device::detail::one_thread_at_a_time([&]() RISER_INLINE {
        old = update_at_home<Bits<T>>(detail::locate(region_, offset), change);
      });
    }
    return __builtin_bit_cast(T, old);
  }

  template <class Word, class Change>
  [[nodiscard]] RISER_DEVICE Word update_at_home(const detail::RegionPlace& place,
                                                 Change change) const {
    const detail::RegionWaits waits(region_);
    const std::uint32_t lock = detail::kFirstAtomicLockWord + waits.atomic_lock_of(place.page);
    if (!waits.enter(lock)) return 0;
    device::detail::acquire_card();
    auto* word = reinterpret_cast<Word*>(place.address);
    const Word old = device::load_system(word);
    if (const Word changed = change(old); changed != old) {
      device::store_system(word, changed);
      detail::RegionLog(region_).note_write(place, sizeof(Word));
      device::detail::drain();
      // The next holder may hear of its turn by a quicker path.
      if (device::guard(true)) detail::read_back_from(region_, place.home, place.home + 1);
    }
    waits.leave(lock);
    return old;
  }

  [[nodiscard]] RISER_DEVICE bool copy(detail::RegionCopy::Direction direction,
                                       std::uint64_t offset, void* buffer,
                                       std::uint64_t bytes) const {
    if (offset > region_.bytes || bytes > region_.bytes - offset) {
      if (device::thread_index() == 0)
        detail::record_fault(region_, detail::RegionFault::bad_range, offset, {bytes, 0});
      return false;
    }
    const detail::RegionRows rows{
        static_cast<std::byte*>(buffer), nullptr, 1, offset, bytes, false};
    detail::RegionCopy(region_, direction).run(rows, 0, 1);
    return true;
  }

  template <class T>
  [[nodiscard]] RISER_DEVICE bool admits(std::uint64_t offset) const {
    static_assert(std::is_trivially_copyable_v<T> && 16 % sizeof(T) == 0,
                  "a thread reads and writes 1, 2, 4, 8 or 16 bytes of a region at a time");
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
