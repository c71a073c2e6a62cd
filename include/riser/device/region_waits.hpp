// One thread's waits in a region, and the locks built on them. Not part of the API.
#pragma once

#include <cstdint>

#include "riser/device/region_pages.hpp"

namespace riser::detail {

/// Each wait returns false if the region breaks.
class RegionWaits {
 public:
  RISER_DEVICE explicit RegionWaits(const RegionTables& region) : region_(region) {}

  /// Waits until `is_done` has held for each of a range of ranks. A wait behind another workgroup
  /// lasts longer, so that the one which knows the late rank speaks.
  template <class IsDone>
  RISER_DEVICE bool await_ranks(std::uint32_t rank, std::uint32_t end, IsDone is_done,
                                RegionFault fault, std::uint64_t number) const {
    using device::detail::WaitOutcome;
    RegionControl* own = region_.control;
    const bool is_own_card = fault == RegionFault::own_card;
    device::detail::WaitTimer timer(
        {&own->status, &own->clock, region_.timeout_ticks * (is_own_card ? 2 : 1)});
    for (std::uint32_t suspect = end;; device::detail::back_off(timer.polls())) {
      while (rank < end && is_done(rank)) ++rank;
      if (rank == end) return true;
      const WaitOutcome outcome = timer.pause();
      if (outcome == WaitOutcome::timed_out) record_fault(region_, fault, rank, number);
      if (outcome != WaitOutcome::arrived) return false;
      if (!timer.has_checked()) continue;

      device::store_system(is_own_card ? &own->own_card_wait : &own->peer_wait,
                           RegionStatus::of(fault, rank, timer.waited_ticks()).word);
      std::uint32_t gone = is_own_card ? end : rank;
      while (gone < end && (takes_part(gone) || is_done(gone))) ++gone;
      // Its last store comes by another path than its status, so that gets until the next check.
      if (gone != end && gone == suspect) {
        record_fault(region_, RegionFault::peer_left, gone, 0);
        return false;
      }
      suspect = gone;
    }
  }

  RISER_DEVICE bool await(const std::uint64_t* word, std::uint64_t target, RegionFault fault,
                          std::uint32_t rank, std::uint64_t number) const {
    const auto has_come = [&](std::uint32_t) {
      return device::detail::reached(device::load_system(word), target);
    };
    return await_ranks(rank, rank + 1, has_come, fault, number);
  }

  /// A mutex between the card's threads.
  RISER_DEVICE bool take(std::uint64_t* mutex) const {
    const auto is_taken = [&](std::uint32_t) { return device::compare_exchange(mutex, 0, 1) == 0; };
    if (!await_ranks(region_.rank, region_.rank + 1, is_taken, RegionFault::own_card, 0))
      return false;
    device::detail::acquire_card();
    return true;
  }

  static RISER_DEVICE void give_back(std::uint64_t* mutex) {
    device::detail::drain();
    device::compare_exchange(mutex, 1, 0);
  }

  /// Lamport's bakery between cards, after a mutex on the card. `word` is the lock's in an inbox.
  /// It neither acquires nor releases.
  RISER_DEVICE bool enter(std::uint32_t word) const {
    if (!take(mutex_of(word))) return false;
    announce(word, kChoosing);
    std::uint64_t ticket = kChoosing + 1;
    for (std::uint32_t rank = 0; rank < region_.ranks; ++rank) {
      const std::uint64_t theirs = ticket_of(rank, word);
      if (theirs >= ticket) ticket = theirs + 1;
    }
    announce(word, ticket);
    const auto is_behind = [&](std::uint32_t rank) {
      const std::uint64_t theirs = ticket_of(rank, word);
      return theirs == kIdle || theirs > ticket || (theirs == ticket && rank >= region_.rank);
    };
    const bool is_users = word >= kFirstLockWord;
    return await_ranks(0, region_.ranks, is_behind,
                       is_users ? RegionFault::lock : RegionFault::atomic_lock,
                       word - (is_users ? kFirstLockWord : kFirstAtomicLockWord));
  }

  RISER_DEVICE void leave(std::uint32_t word) const {
    announce(word, kIdle);
    give_back(mutex_of(word));
  }

  /// Which of the locks for atomics and sums guards a page.
  [[nodiscard]] RISER_DEVICE std::uint32_t atomic_lock_of(std::uint32_t page) const {
    return page & ((1U << region_.atomic_lock_shift) - 1);
  }

 private:
  static constexpr std::uint64_t kIdle = 0;
  static constexpr std::uint64_t kChoosing = 1;

  [[nodiscard]] RISER_DEVICE bool takes_part(std::uint32_t rank) const {
    return device::load_system(&(region_.control - region_.rank)[rank].status) == 0;
  }

  [[nodiscard]] RISER_DEVICE std::uint64_t* mutex_of(std::uint32_t word) const {
    return reinterpret_cast<std::uint64_t*>(region_.state + 1) + word;
  }

  [[nodiscard]] RISER_DEVICE std::uint64_t ticket_of(std::uint32_t rank, std::uint32_t word) const {
    return device::load_system(inbox_word(region_, region_.rank, rank, word));
  }

  /// The bakery needs every rank to have this store before this one looks at theirs.
  RISER_DEVICE void announce(std::uint32_t word, std::uint64_t value) const {
    tell_all(region_, word, value);
    device::detail::drain();
    if (device::guard(true)) read_back_from(region_, 0, region_.ranks);
  }

  const RegionTables& region_;
};

}  // namespace riser::detail
