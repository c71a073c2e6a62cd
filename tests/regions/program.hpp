// A tiny instruction set over a region, so that one kernel can run any test.
#pragma once

#include <cstdint>

#include "riser/region_access.hpp"

namespace riser::test {

enum class Op : std::uint8_t {
  read,
  write,
  add,
  get,  ///< By the whole workgroup,
  put,  ///< and so is this.
  fetch_add,
  swap_add,    ///< A loop of compare_exchange.
  await_word,  ///< One thread polls with an atomic.
  release,
  acquire,
  signal,
  wait,
  barrier,
  lock,
  unlock,
  pause,
  raise,  ///< A bare flag, with no release.
  spot,   ///< One thread waits for it, with no acquire.
};

struct Instruction {
  Op op;
  std::uint32_t width;  ///< Of each access in bytes. For signal and wait, the other rank.
  std::uint64_t where;  ///< An offset, a slot or a lock.
  std::uint32_t words;  ///< How many words to access.
  std::uint32_t value;  ///< Word i is written as value + i. Also a signal's value, or naps.
  std::uint32_t log;    ///< Where a read puts its words, and a put takes them from.
};

struct Listing {
  RegionView view;
  const Instruction* instructions;
  const std::uint32_t* starts;  ///< By workgroup, and one more.
  std::uint32_t* log;
};

template <std::uint32_t Words>
struct Bundle {
  std::uint32_t words[Words];
};

template <std::uint32_t Words>
RISER_DEVICE void access(const RegionAccess& region, const Instruction& step, std::uint32_t* log) {
  for (std::uint32_t first = device::thread_index() * Words; first < step.words;
       first += device::group_size() * Words) {
    const std::uint64_t offset = step.where + 4 * std::uint64_t{first};
    Bundle<Words> bundle{};
    if (step.op != Op::write) bundle = region.read<Bundle<Words>>(offset);
    if (step.op == Op::read) {
      device::store(log + step.log + first, bundle);
      continue;
    }
    for (std::uint32_t i = 0; i < Words; ++i) bundle.words[i] += step.value + first + i;
    region.write(offset, bundle);
  }
}

/// Stands for a channel of the user's own, by borrowing a signal's word.
RISER_DEVICE void use_bare_flag(const detail::RegionTables& tables, const Instruction& step) {
  const bool raises = step.op == Op::raise;
  std::byte* inbox = detail::home_of(tables, raises ? step.width : tables.rank).base +
                     tables.inbox_bytes * (raises ? tables.rank : step.width);
  std::uint64_t* flag =
      reinterpret_cast<std::uint64_t*>(inbox) + detail::kFirstLockWord + tables.locks;
  if (device::thread_index() != 0) return;
  if (raises) return device::store_system(flag, std::uint64_t{step.value});
  while (device::load_system(flag) < step.value) device::nap();
}

/// The first `words` threads all add to one word.
template <class Word>
RISER_DEVICE void use_atomic(const RegionAccess& region, const Instruction& step) {
  if (device::thread_index() >= step.words) return;
  if (step.op == Op::fetch_add) {
    region.fetch_add<Word>(step.where, step.value);
  } else if (step.op == Op::await_word) {
    while (region.fetch_add<Word>(step.where, 0) < step.value) device::nap();
  } else {
    for (Word guess = 0, found = 0;; guess = found) {
      found = region.compare_exchange<Word>(step.where, guess, guess + step.value);
      if (found == guess) return;
    }
  }
}

RISER_DEVICE bool perform(const Listing& listing, const Instruction& step) {
  const RegionAccess region(listing.view);
  std::uint32_t* log = listing.log;
  const auto index = static_cast<std::uint32_t>(step.where);
  switch (step.op) {
    case Op::get:
      return region.get(step.where, log + step.log, 4 * std::uint64_t{step.words});
    case Op::put:
      for (std::uint32_t i = device::thread_index(); i < step.words; i += device::group_size())
        device::store(log + step.log + i, step.value + i);
      return region.put(step.where, log + step.log, 4 * std::uint64_t{step.words});
    case Op::fetch_add:
    case Op::swap_add:
    case Op::await_word:
      if (step.width == 4) use_atomic<std::uint32_t>(region, step);
      if (step.width == 8) use_atomic<std::uint64_t>(region, step);
      return true;
    case Op::release:
      return region.release();
    case Op::acquire:
      region.acquire();
      return true;
    case Op::signal:
      return region.signal(step.width, index, step.value);
    case Op::wait:
      return region.wait(step.width, index, step.value);
    case Op::barrier:
      return region.barrier();
    case Op::lock:
      return region.lock(index);
    case Op::unlock:
      return region.unlock(index);
    case Op::raise:
    case Op::spot:
      use_bare_flag(listing.view.tables, step);
      return true;
    case Op::pause:
      for (std::uint32_t nap = 0; nap < step.value; ++nap) device::nap();
      return true;
    default:
      if (step.width == 4) access<1>(region, step, log);
      if (step.width == 8) access<2>(region, step, log);
      if (step.width == 16) access<4>(region, step, log);
      return true;
  }
}

RISER_DEVICE bool is_access(Op op) {
  return op <= Op::add || (op >= Op::fetch_add && op <= Op::await_word);
}

RISER_DEVICE void run_listing(const Listing& listing) {
  const std::uint32_t* range = listing.starts + device::group_index();
  bool follows_access = false;
  for (std::uint32_t at = device::load_constant(range); at < device::load_constant(range + 1);
       ++at) {
    const Instruction step = device::load_constant(listing.instructions + at);
    // Only between two accesses, so that the region's own barriers are all that orders the rest.
    if (follows_access && is_access(step.op)) device::barrier();
    follows_access = is_access(step.op) || (follows_access && step.op == Op::pause);
    if (!perform(listing, step)) return;
  }
}

}  // namespace riser::test
