// Release, acquire, and the waits that include them. Not part of the API. Every function is for the
// whole workgroup.
#pragma once

#include <cstdint>

#include "riser/device/region_log.hpp"
#include "riser/device/region_waits.hpp"

namespace riser::detail {

using device::detail::by_one_thread;

class RegionSync {
 public:
  RISER_DEVICE explicit RegionSync(const RegionTables& region) : region_(region) {}

  /// One workgroup at a time adds to the log. So a page whose dirty bit another workgroup has taken
  /// has been announced by now.
  RISER_DEVICE bool release() const {
    std::uint64_t* mutex = &region_.state->releasing;
    const RegionLog log(region_);
    std::uint64_t announced = 0;
    if (!by_one_thread([&] {
          if (!waits().take(mutex)) return false;
          announced = log.length();
          return true;
        }))
      return false;
    log.append_written_pages();
    flush_stores();
    return by_one_thread([&] {
      // A broken region may have dropped a write, so it must not signal.
      const std::uint64_t status = device::load_system(&region_.control->status);
      if (const std::uint64_t length = log.length(); length != announced) {
        tell_all(region_, kLogLengthWord, length);
        device::detail::drain();
      }
      read_back_from(region_, 0, region_.ranks);
      RegionWaits::give_back(mutex);
      return status == 0;
    });
  }

  RISER_DEVICE void acquire() const {
    RegionLog(region_).drop_written_pages();
    refresh();
  }

  RISER_DEVICE bool signal(std::uint32_t to, std::uint32_t slot, std::uint64_t value) const {
    if (!release()) return false;
    if (device::thread_index() == 0)
      device::store_system(inbox_word(region_, to, region_.rank, signal_word(slot)), value);
    return true;
  }

  RISER_DEVICE bool wait(std::uint32_t from, std::uint32_t slot, std::uint64_t value) const {
    const std::uint64_t* word = inbox_word(region_, region_.rank, from, signal_word(slot));
    return acquire_if(
        by_one_thread([&] { return waits().await(word, value, RegionFault::signal, from, slot); }));
  }

  /// The last workgroup to arrive does the card's part, and then lets the others go.
  RISER_DEVICE bool barrier() const {
    constexpr std::uint64_t kOneBarrier = std::uint64_t{1} << 32;
    std::uint64_t* gate = &region_.state->gate;
    flush_stores();
    const std::uint64_t arrival = by_one_thread(
        [&] { return device::detail::fetch_card<device::detail::CardOp::add>(gate, 1) + 1; });
    const std::uint64_t passed = (arrival / kOneBarrier + 1) * kOneBarrier;
    if (arrival % kOneBarrier != device::group_count()) {
      const bool opened = by_one_thread(
          [&] { return waits().await(gate, passed, RegionFault::own_card, region_.rank, 0); });
      refresh();
      return opened;
    }
    if (!release()) return false;
    const bool met = by_one_thread([&] {
      tell_all(region_, kBarrierWord, passed);
      const auto has_come = [&](std::uint32_t rank) {
        return device::detail::reached(
            device::load_system(inbox_word(region_, region_.rank, rank, kBarrierWord)), passed);
      };
      return waits().await_ranks(0, region_.ranks, has_come, RegionFault::barrier,
                                 passed / kOneBarrier);
    });
    if (!acquire_if(met)) return false;
    if (device::thread_index() == 0) device::compare_exchange(gate, arrival, passed);
    return true;
  }

  RISER_DEVICE bool lock(std::uint32_t index) const {
    return acquire_if(by_one_thread([&] { return waits().enter(kFirstLockWord + index); }));
  }

  RISER_DEVICE bool unlock(std::uint32_t index) const {
    if (!release()) return false;
    if (device::thread_index() == 0) waits().leave(kFirstLockWord + index);
    return true;
  }

  /// Every thread's stores have left the card.
  static RISER_DEVICE void flush_stores() {
    device::release();
    device::barrier();
  }

  /// After a barrier. No thread's later loads come from before this.
  static RISER_DEVICE void refresh() { device::acquire(); }

 private:
  [[nodiscard]] RISER_DEVICE RegionWaits waits() const { return RegionWaits(region_); }

  [[nodiscard]] RISER_DEVICE bool acquire_if(bool succeeded) const {
    if (succeeded) acquire();
    return succeeded;
  }

  [[nodiscard]] RISER_DEVICE std::uint32_t signal_word(std::uint32_t slot) const {
    return kFirstLockWord + region_.locks + slot;
  }

  const RegionTables& region_;
};

}  // namespace riser::detail
