// A kernel's ends of a queue. One thread takes a turn on each, around the workgroup's transfer:
//
//   lock, claim_read and await_flag or else begin_write, admit, advance, move the payload, seal,
//   end_turn
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "transports/ccnuma/compiler_hints.hpp"
#include "transports/ccnuma/device_window.hpp"
#include "transports/ccnuma/net_buffer_format.hpp"

namespace riser::ccnuma {

struct Turn {
  std::byte* slot;
  std::uint64_t* counter;  ///< The flag or credit that ending the turn raises,
  std::uint64_t value;     ///< and to what.
  std::uint32_t* hdp_flush;
  Endpoint* end;
};

// The compiler moves padding to LDS, and reads the dispatch packet across the bus to index it.
static_assert(std::has_unique_object_representations_v<Turn>);

struct Attempt {
  Turn turn;
  WaitOutcome outcome = WaitOutcome::arrived;
  std::uint32_t late_reader = 0;  ///< Whose credit a failed begin_write lacked.
};

namespace detail {

RISER_DEVICE Turn next_turn(Endpoint* end, const Endpoint& seen, const Geometry& geometry) {
  return {seen.slots + geometry.slot_offset(seen.position), nullptr, seen.position + 1, nullptr,
          end};
}

RISER_DEVICE std::uint64_t* flag_of(std::byte* slot) {
  return reinterpret_cast<std::uint64_t*>(slot + kFlagOffset);
}

}  // namespace detail

/// Before a turn on a queue that may have been granted its network buffer since the last one. The
/// host wrote the grant before it launched or captured this kernel.
RISER_DEVICE void bind(Endpoint* end, const Geometry& geometry, std::uint32_t channel) {
  if (device::load<std::byte*>(&end->slots) != nullptr) return;
  const auto* grant = device::load<const std::uint64_t*>(&end->grant);
  const NetBufferChannel net_buffer(granted_net_buffer(device::load_system(grant)), geometry,
                                    channel);
  device::store(&end->credits, net_buffer.credit);
  device::store(&end->slots, net_buffer.slots);
}

/// Replaces the launch that owns an end, and returns the one that did.
RISER_DEVICE std::uint64_t change_owner(Endpoint* end, std::uint64_t from, std::uint64_t to) {
  RISER_OWN_VRAM();
  return device::compare_exchange(&end->owner, from, to);
}

/// Keeps other launches off an end, and reads its position, in one round trip. The owner in the
/// result is the one that it had.
RISER_DEVICE Endpoint lock_position(Endpoint* end,
                                    std::uint64_t launch = device::detail::launch_id()) {
  Endpoint seen{};
  seen.owner = change_owner(end, 0, launch);
  seen.position = device::detail::load_card(&end->position);
  return seen;
}

/// The same, with all that a turn needs.
RISER_DEVICE Endpoint lock(Endpoint* end, std::uint64_t launch = device::detail::launch_id()) {
  Endpoint seen = lock_position(end, launch);
  seen.credit = device::detail::load_card(&end->credit);
  seen.slots = device::load<std::byte*>(&end->slots);
  seen.credits = device::load<std::uint64_t*>(&end->credits);
  seen.hdp_flush = device::load<std::uint32_t*>(&end->hdp_flush);
  seen.readers = device::load<std::uint32_t>(&end->readers);
  seen.slot_bytes = device::load<std::uint32_t>(&end->slot_bytes);
  return seen;
}

/// Whether lock() failed. Each wave of a launch may lock the same end.
RISER_DEVICE bool is_contended(const Endpoint& seen) {
  const std::uint64_t owner = unhoisted(seen.owner);
  return device::guard(owner != 0 && owner != device::detail::launch_id());
}

RISER_DEVICE void unlock(Endpoint* end, std::uint64_t position) {
  device::detail::store_card(&end->position, position);
  device::detail::store_card(&end->owner, 0);
}

/// Takes the next slot, which may not have been written yet.
RISER_DEVICE Turn claim_read(Endpoint* end, const Endpoint& seen, const Geometry& geometry) {
  Turn turn = detail::next_turn(end, seen, geometry);
  turn.counter = seen.credits;
  return turn;
}

RISER_DEVICE WaitOutcome await_flag(const Turn& turn, WaitLimits limits) {
  return poll_until(limits,
                    [&] { return device::load_system(detail::flag_of(turn.slot)) == turn.value; });
}

/// After admit.
RISER_DEVICE Tag read_tag(const Turn& turn) {
  return __builtin_bit_cast(Tag, device::load<device::Pack>(turn.slot + kTagOffset));
}

RISER_DEVICE std::uint64_t read_half_tag(const Turn& turn, bool second) {
  return device::load<std::uint64_t>(turn.slot + kTagOffset + (second ? sizeof(Tag) / 2 : 0));
}

/// Whether the writer has to look at the credits before its next message. It is never far ahead of
/// them, so the low words tell.
RISER_DEVICE bool lacks_credit(const Endpoint& seen, const Geometry& geometry) {
  return device::guard(static_cast<std::int32_t>(seen.position - seen.credit) >=
                       static_cast<std::int32_t>(geometry.slots));
}

/// The least credit of a queue's readers, and whose it is.
struct Credit {
  std::uint64_t least;
  std::uint32_t reader;

  [[nodiscard]] RISER_DEVICE bool allows(const Endpoint& seen, const Geometry& geometry) const {
    return reached(least, geometry.credit_for(seen.position));
  }
};

RISER_DEVICE Credit read_credits(const Endpoint& seen) {
  Credit found{seen.position, 0};
  std::uint32_t reader = 0;
  RISER_NO_UNROLL
  do {
    const std::uint64_t credit = device::load_system(credit_word(seen.credits, reader));
    if (!reached(credit, found.least)) found = {credit, reader};
  } while (++reader < seen.readers);
  return found;
}

RISER_DEVICE Attempt begin_write(Endpoint* end, const Endpoint& seen, const Geometry& geometry,
                                 WaitLimits limits) {
  Turn turn = detail::next_turn(end, seen, geometry);
  turn.counter = detail::flag_of(turn.slot);
  turn.hdp_flush = seen.hdp_flush;
  if (!lacks_credit(seen, geometry)) return {turn};

  RISER_MARK(aside);
  Credit credit{};
  const WaitOutcome outcome = poll_until(limits, [&]() RISER_INLINE {
    credit = read_credits(seen);
    return credit.allows(seen, geometry);
  });
  if (outcome == WaitOutcome::arrived) device::detail::store_card(&end->credit, credit.least);
  return {turn, outcome, credit.reader};
}

/// For the writer of a queue between nodes: waits until its messages have left the process. A
/// credit says so too, and may come sooner on a busy wire.
RISER_DEVICE WaitOutcome await_flush(const Endpoint* end, WaitLimits limits) {
  auto* credit = device::load<std::uint64_t*>(&end->credits);
  const std::uint64_t position = device::detail::load_card(&end->position);
  return poll_until(limits, [&]() RISER_INLINE {
    return reached(device::load_system(flushed_word(credit)), position) ||
           reached(device::load_system(credit), position);
  });
}

/// Before the turn's last barrier, since another thread may take the next turn. Any earlier barrier
/// would wait for these stores.
RISER_DEVICE void advance(const Turn& turn) { unlock(turn.end, turn.value); }

/// Before seal.
RISER_DEVICE void write_tag(const Turn& turn, Tag tag) {
  put(turn.slot + kTagOffset, __builtin_bit_cast(device::Pack, tag));
}

RISER_DEVICE void write_size(const Turn& turn, std::uint64_t bytes) {
  put(turn.slot + kSizeOffset, bytes);
}

/// After seal. It publishes a written slot, or gives a read one back.
RISER_DEVICE void end_turn(const Turn& turn) { signal(turn.counter, turn.value, turn.hdp_flush); }

}  // namespace riser::ccnuma
