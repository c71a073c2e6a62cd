#include "transports/net/net_buffers.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/shared_words.hpp"

namespace riser::net {
namespace {

std::uint64_t& flag_of(std::byte* slot) {
  return *reinterpret_cast<std::uint64_t*>(slot + ccnuma::kFlagOffset);
}

template <class Channel>
std::vector<Channel> channels_of(std::span<std::byte> memory, const ccnuma::Geometry& geometry) {
  std::vector<Channel> channels;
  channels.reserve(geometry.channels);
  for (std::uint32_t channel = 0; channel < geometry.channels; ++channel)
    channels.push_back({{memory.data(), geometry, channel}});
  return channels;
}

}  // namespace

void format_net_buffer(std::span<std::byte> memory, const ccnuma::Geometry& geometry) {
  for (std::uint32_t channel = 0; channel < geometry.channels; ++channel) {
    std::uint64_t* credit = ccnuma::NetBufferChannel(memory.data(), geometry, channel).credit;
    publish(*credit, ccnuma::kFirstMessage);
    publish(*ccnuma::flushed_word(credit), ccnuma::kFirstMessage);
  }
}

SendBuffer::SendBuffer(std::span<std::byte> memory, const ccnuma::Geometry& geometry)
    : memory_(memory.data()),
      geometry_(geometry),
      channels_(channels_of<Channel>(memory, geometry)) {}

std::byte* SendBuffer::written_slot(const Channel& channel) const {
  std::byte* slot = channel.at.slots + geometry_.slot_offset(channel.taken);
  return observe(flag_of(slot)) == channel.taken + 1 ? slot : nullptr;
}

bool SendBuffer::has_message() const {
  return std::ranges::any_of(
      channels_, [&](const Channel& channel) { return written_slot(channel) != nullptr; });
}

std::optional<BufferChunk> SendBuffer::take(std::uint32_t channel) {
  const std::byte* slot = written_slot(channels_[channel]);
  if (slot == nullptr) return std::nullopt;
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, slot + ccnuma::kSizeOffset, sizeof bytes);
  if (bytes > geometry_.slot_bytes)
    fail(ErrorCode::internal, "a slot claims to hold {} bytes", bytes);
  ++channels_[channel].taken;
  // The flag stays behind, since a network may place bytes in any order.
  return BufferChunk{static_cast<std::size_t>(slot - memory_) + ccnuma::kTagOffset,
                     ccnuma::payload_offset(bytes) + bytes - ccnuma::kTagOffset};
}

void SendBuffer::credit(std::uint32_t channel, std::uint32_t messages) {
  if (channel >= channels_.size() ||
      messages > channels_[channel].taken - channels_[channel].credited)
    fail(ErrorCode::remote, "it returned a credit that it did not owe");
  publish(*channels_[channel].at.credit, channels_[channel].credited += messages);
}

void SendBuffer::mark_flushed() {
  for (const Channel& channel : channels_)
    publish(*ccnuma::flushed_word(channel.at.credit), channel.taken);
}

void SendBuffer::credit_all() {
  for (Channel& channel : channels_) publish(*channel.at.credit, channel.credited = channel.taken);
}

ReceiveBuffer::ReceiveBuffer(std::span<std::byte> memory, const ccnuma::Geometry& geometry)
    : geometry_(geometry), channels_(channels_of<Channel>(memory, geometry)) {}

void ReceiveBuffer::raise_flag(Channel& channel) const {
  std::byte* slot = channel.at.slots + geometry_.slot_offset(channel.delivered);
  publish(flag_of(slot), ++channel.delivered);
}

void ReceiveBuffer::deliver(std::uint32_t channel) {
  if (channel >= channels_.size() ||
      channels_[channel].delivered - channels_[channel].credited >= geometry_.slots)
    fail(ErrorCode::remote, "it sent a message without a credit");
  raise_flag(channels_[channel]);
}

std::uint32_t ReceiveBuffer::take_credits(std::uint32_t channel, std::uint32_t least) {
  Channel& state = channels_[channel];
  if (state.delivered - state.credited < least) return 0;
  const auto owed = static_cast<std::uint32_t>(observe(*state.at.credit) - state.credited);
  if (owed < least) return 0;
  state.credited += owed;
  return owed;
}

bool ReceiveBuffer::hang_up() {
  bool changed = false;
  for (Channel& channel : channels_) {
    if (channel.ended || channel.delivered - observe(*channel.at.credit) >= geometry_.slots)
      continue;
    std::memcpy(channel.at.slots + geometry_.slot_offset(channel.delivered) + ccnuma::kTagOffset,
                &ccnuma::kHungUp, sizeof ccnuma::kHungUp);
    raise_flag(channel);
    channel.ended = changed = true;
  }
  return changed;
}

}  // namespace riser::net
