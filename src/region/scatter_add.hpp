// Adds rows to a region, as kernel code.
//
// A page is changed only under its lock for atomics. A workgroup takes some of those locks in turn,
// and under each adds the pieces that lie in its pages. Each unit of 16 bytes belongs to one
// thread, so a row may be named any number of times.
#pragma once

#include <cstddef>
#include <cstdint>

#include "exec/element.hpp"
#include "riser/device/region_copy.hpp"
#include "riser/device/region_sync.hpp"

namespace riser {

inline constexpr std::uint32_t kRegionCallThreads = 256;

class ScatterAdd {
 public:
  RISER_DEVICE ScatterAdd(const detail::RegionTables& region, DataType type,
                          std::uint32_t element_bytes)
      : region_(region), type_(type), element_bytes_(element_bytes) {}

  RISER_DEVICE bool run(const detail::RegionPieces& pieces) const {
    const std::uint32_t locks = 1U << region_.atomic_lock_shift;
    // Ranks start at different locks, so that they seldom wait for each other.
    const std::uint32_t first = region_.rank * locks / region_.ranks;
    for (std::uint32_t turn = device::group_index(); turn < locks; turn += device::group_count()) {
      if (!add_under((first + turn) & (locks - 1), pieces)) return false;
    }
    return true;
  }

 private:
  struct Sum {
    const std::byte* source;
    std::byte* target;
    std::uint32_t bytes;
    std::uint32_t position;  ///< Of its first byte among all that the lock guards. It wraps.
  };

  struct Batch {
    Sum sums[kRegionCallThreads];
    std::uint32_t count;
  };

  struct Unit {
    std::uint64_t low;
    std::uint64_t high;
  };

  RISER_DEVICE bool add_under(std::uint32_t lock, const detail::RegionPieces& pieces) const {
    const detail::RegionWaits waits(region_);
    const std::uint32_t word = detail::kFirstAtomicLockWord + lock;
    auto& batch = device::shared<Batch>();
    bool holds_lock = false;
    for (std::uint64_t first = 0; first < pieces.count(); first += device::group_size()) {
      device::detail::by_one_thread([&] { return batch.count = 0; });
      if (const std::uint64_t number = first + device::thread_index(); number < pieces.count())
        select(pieces.at(number), lock, batch);
      device::barrier();
      if (batch.count != 0 && !holds_lock) {
        holds_lock = device::detail::by_one_thread([&] { return waits.enter(word); });
        if (!holds_lock) return false;
        detail::RegionSync::refresh();
      }
      for (std::uint32_t i = 0; i < batch.count; ++i) add_own_units(batch.sums[i]);
    }
    if (!holds_lock) return true;
    detail::RegionSync::flush_stores();
    if (device::thread_index() != 0) return true;
    detail::read_back_from(region_, 0, region_.ranks);
    waits.leave(word);
    return true;
  }

  RISER_DEVICE void select(const detail::RegionPieces::Piece& piece, std::uint32_t lock,
                           Batch& batch) const {
    const auto page = static_cast<std::uint32_t>(piece.offset >> region_.page_shift);
    if (piece.bytes == 0 || detail::RegionWaits(region_).atomic_lock_of(page) != lock) return;
    const detail::RegionPlace place = detail::locate(region_, piece.offset);
    detail::RegionLog(region_).note_write(place, piece.bytes);
    batch.sums[device::detail::add_shared(batch.count, 1)] = {
        piece.buffer, place.address, piece.bytes,
        (page >> region_.atomic_lock_shift << region_.page_shift) + place.in_page};
  }

  /// The workgroup's size is a power of two.
  RISER_DEVICE void add_own_units(Sum sum) const {
    const std::uint32_t threads = device::group_size();
    const std::uint32_t skew = sum.position % detail::kUnitBytes;
    for (std::uint32_t unit =
             (device::thread_index() - sum.position / detail::kUnitBytes) & (threads - 1);
         unit * detail::kUnitBytes < skew + sum.bytes; unit += threads) {
      const detail::UnitSpan span(unit, skew, sum.bytes);
      const std::uint32_t width =
          span.end - span.begin == detail::kUnitBytes ? detail::kUnitBytes : element_bytes_;
      for (std::uint32_t at = span.begin; at < span.end; at += width)
        store(sum.target + at, add(load(sum.target + at, width), load(sum.source + at, width)),
              width);
    }
  }

  static RISER_DEVICE Unit load(const std::byte* address, std::uint32_t width) {
    if (width == detail::kUnitBytes) return device::load<Unit>(address);
    if (width == 8) return {device::load<std::uint64_t>(address), 0};
    if (width == 4) return {device::load<std::uint32_t>(address), 0};
    if (width == 2) return {device::load<std::uint16_t>(address), 0};
    return {device::load<std::uint8_t>(address), 0};
  }

  static RISER_DEVICE void store(std::byte* address, Unit unit, std::uint32_t width) {
    if (width == detail::kUnitBytes) return device::store(address, unit);
    if (width == 8) return device::store(address, unit.low);
    if (width == 4) return device::store(address, static_cast<std::uint32_t>(unit.low));
    if (width == 2) return device::store(address, static_cast<std::uint16_t>(unit.low));
    device::store(address, static_cast<std::uint8_t>(unit.low));
  }

  [[nodiscard]] RISER_DEVICE Unit add(Unit left, Unit right) const {
    if (type_ == DataType::float32) return add_as<float>(left, right);
    if (type_ == DataType::bfloat16) return add_as<BFloat16>(left, right);
    if (type_ == DataType::float16) return add_as<Float16>(left, right);
    if (type_ == DataType::float64) return add_as<double>(left, right);
    if (element_bytes_ == 8) return add_as<std::uint64_t>(left, right);
    if (element_bytes_ == 4) return add_as<std::uint32_t>(left, right);
    return add_as<std::uint8_t>(left, right);
  }

  template <class T>
  struct Values {
    T at[sizeof(Unit) / sizeof(T)];
  };

  template <class T>
  static RISER_DEVICE Unit add_as(Unit left, Unit right) {
    auto sums = __builtin_bit_cast(Values<T>, left);
    const auto amounts = __builtin_bit_cast(Values<T>, right);
    for (std::uint32_t i = 0; i < sizeof(Unit) / sizeof(T); ++i) {
      sums.at[i] =
          Element<T>::narrow(Element<T>::widen(sums.at[i]) + Element<T>::widen(amounts.at[i]));
    }
    return __builtin_bit_cast(Unit, sums);
  }

  const detail::RegionTables& region_;
  DataType type_;
  std::uint32_t element_bytes_;
};

}  // namespace riser
