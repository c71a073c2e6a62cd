#include "transports/proxy/mirrors.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/shared_words.hpp"

namespace riser::network {
namespace {

std::uint64_t& flag_of(std::byte* slot) {
  return *reinterpret_cast<std::uint64_t*>(slot + ccnuma::kFlagOffset);
}

template <class Lane>
std::vector<Lane> lanes_of(std::span<std::byte> memory, const ccnuma::Geometry& geometry) {
  std::vector<Lane> lanes;
  lanes.reserve(geometry.lanes);
  for (std::uint32_t lane = 0; lane < geometry.lanes; ++lane)
    lanes.push_back({{memory.data(), geometry, lane}});
  return lanes;
}

}  // namespace

void format_mirror(std::span<std::byte> memory, const ccnuma::Geometry& geometry) {
  for (std::uint32_t lane = 0; lane < geometry.lanes; ++lane) {
    std::uint64_t* credit = ccnuma::MirrorLane(memory.data(), geometry, lane).credit;
    publish(*credit, ccnuma::kFirstMessage);
    publish(*ccnuma::flushed_word(credit), ccnuma::kFirstMessage);
  }
}

Outbox::Outbox(std::span<std::byte> memory, const ccnuma::Geometry& geometry)
    : memory_(memory.data()), geometry_(geometry), lanes_(lanes_of<Lane>(memory, geometry)) {}

std::byte* Outbox::written_slot(const Lane& lane) const {
  std::byte* slot = lane.at.slots + geometry_.slot_offset(lane.taken);
  return observe(flag_of(slot)) == lane.taken + 1 ? slot : nullptr;
}

bool Outbox::has_message() const {
  return std::ranges::any_of(lanes_,
                             [&](const Lane& lane) { return written_slot(lane) != nullptr; });
}

std::optional<Parcel> Outbox::take(std::uint32_t lane) {
  const std::byte* slot = written_slot(lanes_[lane]);
  if (slot == nullptr) return std::nullopt;
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, slot + ccnuma::kSizeOffset, sizeof bytes);
  if (bytes > geometry_.slot_bytes)
    fail(ErrorCode::internal, "a slot claims to hold {} bytes", bytes);
  ++lanes_[lane].taken;
  // The flag stays behind, since a network may place bytes in any order.
  return Parcel{static_cast<std::size_t>(slot - memory_) + ccnuma::kTagOffset,
                ccnuma::payload_offset(bytes) + bytes - ccnuma::kTagOffset};
}

void Outbox::credit(std::uint32_t lane, std::uint32_t messages) {
  if (lane >= lanes_.size() || messages > lanes_[lane].taken - lanes_[lane].credited)
    fail(ErrorCode::remote, "it returned a credit that it did not owe");
  publish(*lanes_[lane].at.credit, lanes_[lane].credited += messages);
}

void Outbox::mark_flushed() {
  for (const Lane& lane : lanes_) publish(*ccnuma::flushed_word(lane.at.credit), lane.taken);
}

void Outbox::credit_all() {
  for (Lane& lane : lanes_) publish(*lane.at.credit, lane.credited = lane.taken);
}

Inbox::Inbox(std::span<std::byte> memory, const ccnuma::Geometry& geometry)
    : geometry_(geometry), lanes_(lanes_of<Lane>(memory, geometry)) {}

void Inbox::raise_flag(Lane& lane) const {
  std::byte* slot = lane.at.slots + geometry_.slot_offset(lane.delivered);
  publish(flag_of(slot), ++lane.delivered);
}

void Inbox::deliver(std::uint32_t lane) {
  if (lane >= lanes_.size() || lanes_[lane].delivered - lanes_[lane].credited >= geometry_.slots)
    fail(ErrorCode::remote, "it sent a message without a credit");
  raise_flag(lanes_[lane]);
}

std::uint32_t Inbox::take_credits(std::uint32_t lane, std::uint32_t least) {
  Lane& state = lanes_[lane];
  if (state.delivered - state.credited < least) return 0;
  const auto owed = static_cast<std::uint32_t>(observe(*state.at.credit) - state.credited);
  if (owed < least) return 0;
  state.credited += owed;
  return owed;
}

bool Inbox::hang_up() {
  bool changed = false;
  for (Lane& lane : lanes_) {
    if (lane.ended || lane.delivered - observe(*lane.at.credit) >= geometry_.slots) continue;
    std::memcpy(lane.at.slots + geometry_.slot_offset(lane.delivered) + ccnuma::kTagOffset,
                &ccnuma::kHungUp, sizeof ccnuma::kHungUp);
    raise_flag(lane);
    lane.ended = changed = true;
  }
  return changed;
}

}  // namespace riser::network
