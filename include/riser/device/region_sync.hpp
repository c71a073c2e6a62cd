// Release, acquire, and the waits built on them. Not part of the API.
//
// Nothing here needs an atomic across the bus. Each rank has its own words in every rank's inbox,
// pushes to those, and polls only its own inbox. Every function is for the whole workgroup.
#pragma once

#include <cstdint>

#include "riser/device/bus.hpp"
#include "riser/device/region_cache.hpp"

namespace riser::detail {

/// Keeps the first fault for the host, and so stops every wait on this rank.
RISER_DEVICE void record_fault(const RegionTables& region, RegionFault fault, std::uint32_t rank,
                               std::uint64_t number) {
  if (device::load_system(&region.control->status) == 0)
    device::store_system(&region.control->status, RegionStatus::of(fault, rank, number).word);
}

/// Changes a word of the card's own atomically, and returns what it held.
template <class Change>
RISER_DEVICE std::uint64_t update_word(std::uint64_t* word, Change change) {
  for (std::uint64_t old = device::load_system(word);;) {
    const std::uint64_t changed = change(old);
    const std::uint64_t found = changed != old ? device::compare_exchange(word, old, changed) : old;
    if (found == old) return old;
    old = found;
  }
}

class RegionSync {
 public:
  RISER_DEVICE explicit RegionSync(const RegionTables& region) : region_(region) {}

  /// One workgroup at a time raises versions, which keeps them growing. It also means that a page
  /// whose dirty bit another workgroup has taken has had its version raised by now.
  RISER_DEVICE bool release() const {
    RegionCardState* state = region_.state;
    const std::uint64_t stamp = by_one_thread([&]() -> std::uint64_t {
      if (!take(&state->releasing)) return 0;
      return update_word(&state->releases, [](std::uint64_t count) { return count + 1; }) + 1;
    });
    if (stamp == 0) return false;
    raise_versions(static_cast<std::uint32_t>(stamp));
    flush_stores();
    // A broken region may have dropped a write, so it must not signal. This overlaps the rest.
    const bool healthy =
        device::thread_index() != 0 || device::load_system(&region_.control->status) == 0;
    read_back_from_all();
    return give_back(&state->releasing, healthy);
  }

  RISER_DEVICE void acquire() const {
    RegionCache(region_).drop_changed_pages();
    refresh();
  }

  RISER_DEVICE bool signal(std::uint32_t to, std::uint32_t slot, std::uint64_t value) const {
    if (!release()) return false;
    if (device::thread_index() == 0)
      device::store_system(inbox_word(to, region_.rank, signal_word(slot)), value);
    return true;
  }

  RISER_DEVICE bool wait(std::uint32_t from, std::uint32_t slot, std::uint64_t value) const {
    const std::uint64_t* word = inbox_word(region_.rank, from, signal_word(slot));
    return acquire_if(
        by_one_thread([&] { return await(word, value, RegionFault::signal, from, slot); }));
  }

  /// The last workgroup to arrive does the card's part, and then lets the others go.
  RISER_DEVICE bool barrier() const {
    constexpr std::uint64_t kOneBarrier = std::uint64_t{1} << 32;
    std::uint64_t* gate = &region_.state->gate;
    flush_stores();
    const std::uint64_t arrival = by_one_thread(
        [&] { return update_word(gate, [](std::uint64_t old) { return old + 1; }) + 1; });
    const std::uint64_t passed = (arrival / kOneBarrier + 1) * kOneBarrier;
    if (arrival % kOneBarrier != device::group_count()) {
      const bool opened = by_one_thread(
          [&] { return await(gate, passed, RegionFault::own_card, region_.rank, 0); });
      refresh();
      return opened;
    }
    if (!release()) return false;
    tell_all(0, passed);
    const bool met = by_one_thread([&] {
      const auto has_come = [&](std::uint32_t rank) {
        return device::detail::reached(device::load_system(inbox_word(region_.rank, rank, 0)),
                                       passed);
      };
      return await_ranks(0, region_.ranks, has_come, RegionFault::barrier, passed / kOneBarrier);
    });
    if (!acquire_if(met)) return false;
    if (device::thread_index() == 0) device::compare_exchange(gate, arrival, passed);
    return true;
  }

  /// Lamport's bakery between cards, after an ordinary lock between the card's workgroups.
  RISER_DEVICE bool lock(std::uint32_t index) const {
    if (!by_one_thread([&] { return take(card_lock(index)); })) return false;
    announce(index, kChoosing);
    const std::uint64_t ticket = by_one_thread([&] {
      std::uint64_t highest = kChoosing;
      for (std::uint32_t rank = 0; rank < region_.ranks; ++rank) {
        const std::uint64_t theirs = device::load_system(ticket_of(rank, index));
        if (theirs > highest) highest = theirs;
      }
      return highest + 1;
    });
    announce(index, ticket);
    return acquire_if(by_one_thread([&] { return await_turn(index, ticket); }));
  }

  RISER_DEVICE bool unlock(std::uint32_t index) const {
    if (!release()) return false;
    announce(index, kIdle);
    return give_back(card_lock(index), true);
  }

 private:
  static constexpr std::uint64_t kIdle = 0;
  static constexpr std::uint64_t kChoosing = 1;

  /// Runs `work` once all threads have come this far, and gives its result to all.
  template <class Work>
  static RISER_DEVICE auto by_one_thread(Work work) -> decltype(work()) {
    struct Verdict {
      std::uint64_t value;
    };
    auto& verdict = device::shared<Verdict>();
    device::barrier();
    if (device::thread_index() == 0) verdict.value = work();
    device::barrier();
    return static_cast<decltype(work())>(verdict.value);
  }

  /// Every thread's stores have left the card.
  static RISER_DEVICE void flush_stores() {
    device::release();
    device::barrier();
  }

  /// No thread's later loads come from before this.
  static RISER_DEVICE void refresh() {
    device::barrier();
    device::acquire();
  }

  [[nodiscard]] RISER_DEVICE bool acquire_if(bool succeeded) const {
    if (succeeded) acquire();
    return succeeded;
  }

  [[nodiscard]] RISER_DEVICE std::uint64_t* inbox_word(std::uint32_t owner, std::uint32_t writer,
                                                       std::uint32_t word) const {
    return reinterpret_cast<std::uint64_t*>(home_of(region_, owner).base +
                                            std::uint64_t{writer} * region_.inbox_bytes) +
           word;
  }
  [[nodiscard]] RISER_DEVICE std::uint32_t signal_word(std::uint32_t slot) const {
    return kFirstLockWord + region_.locks + slot;
  }
  [[nodiscard]] RISER_DEVICE const std::uint64_t* ticket_of(std::uint32_t rank,
                                                            std::uint32_t index) const {
    return inbox_word(region_.rank, rank, kFirstLockWord + index);
  }
  [[nodiscard]] RISER_DEVICE std::uint64_t* card_lock(std::uint32_t index) const {
    return reinterpret_cast<std::uint64_t*>(region_.state + 1) + index;
  }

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

  [[nodiscard]] RISER_DEVICE bool takes_part(std::uint32_t rank) const {
    return device::load_system(&(region_.control - region_.rank)[rank].status) == 0;
  }

  RISER_DEVICE bool await(const std::uint64_t* word, std::uint64_t target, RegionFault fault,
                          std::uint32_t rank, std::uint64_t number) const {
    const auto has_come = [&](std::uint32_t) {
      return device::detail::reached(device::load_system(word), target);
    };
    return await_ranks(rank, rank + 1, has_come, fault, number);
  }

  RISER_DEVICE bool take(std::uint64_t* mutex) const {
    const auto is_taken = [&](std::uint32_t) { return device::compare_exchange(mutex, 0, 1) == 0; };
    return await_ranks(region_.rank, region_.rank + 1, is_taken, RegionFault::own_card, 0);
  }

  static RISER_DEVICE bool give_back(std::uint64_t* mutex, bool result) {
    return by_one_thread([&] { return device::compare_exchange(mutex, 1, 0) == 1 && result; });
  }

  RISER_DEVICE void raise_versions(std::uint32_t stamp) const {
    for (std::uint32_t word = device::thread_index(); word < region_.dirty_words;
         word += device::group_size()) {
      std::uint64_t bits =
          update_word(region_.dirty + word, [](std::uint64_t) { return std::uint64_t{0}; });
      for (; device::guard(bits != 0); bits &= bits - 1) {
        const std::uint32_t page = 64 * word + static_cast<std::uint32_t>(__builtin_ctzll(bits));
        device::store_system(locate_page(region_, page).versions + region_.rank, stamp);
      }
    }
  }

  /// All homes are asked at once, so asking those that were not written costs no time.
  RISER_DEVICE void read_back_from_all() const {
    for (std::uint32_t rank = device::thread_index(); rank < region_.ranks;
         rank += device::group_size()) {
      device::detail::read_back(inbox_word(rank, region_.rank, 0),
                                home_of(region_, rank).hdp_flush);
    }
  }

  RISER_DEVICE void tell_all(std::uint32_t word, std::uint64_t value) const {
    for (std::uint32_t rank = device::thread_index(); rank < region_.ranks;
         rank += device::group_size()) {
      device::store_system(inbox_word(rank, region_.rank, word), value);
    }
  }

  /// The bakery needs every rank to have this store before this one looks at theirs.
  RISER_DEVICE void announce(std::uint32_t index, std::uint64_t value) const {
    tell_all(kFirstLockWord + index, value);
    device::release();
    if (device::guard(true)) read_back_from_all();
  }

  [[nodiscard]] RISER_DEVICE bool await_turn(std::uint32_t index, std::uint64_t ticket) const {
    const auto is_behind = [&](std::uint32_t rank) {
      const std::uint64_t theirs = device::load_system(ticket_of(rank, index));
      return theirs == kIdle || theirs > ticket || (theirs == ticket && rank >= region_.rank);
    };
    return await_ranks(0, region_.ranks, is_behind, RegionFault::lock, index);
  }

  const RegionTables& region_;
};

}  // namespace riser::detail
