// A queue between two nodes lies in the host memory of both, and the proxies keep its two network
// buffers alike. An executor uses its own as it would any queue. Usable in kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "transports/ccnuma/queue_format.hpp"

namespace riser::ccnuma {

/// The tag of a message that stands for all that a closed connection will never bring.
inline constexpr Tag kHungUp{0, 1};

/// For a card: how many of the writer's messages would outlive its process. It lies by the credit.
constexpr std::uint64_t* flushed_word(std::uint64_t* credit) { return credit + 1; }

/// Each channel is a line for its credit, and then its slots.
constexpr std::size_t net_buffer_channel_offset(const Geometry& geometry, std::uint32_t channel) {
  return channel * (kLineBytes + geometry.channel_bytes());
}

constexpr std::size_t net_buffer_bytes(const Geometry& geometry) {
  return net_buffer_channel_offset(geometry, geometry.channels);
}

RISER_DEVICE std::byte* granted_net_buffer(std::uint64_t grant) {
  return __builtin_bit_cast(std::byte*, grant);
}

struct NetBufferChannel {
  RISER_DEVICE NetBufferChannel(std::byte* net_buffer, const Geometry& geometry,
                                std::uint32_t channel)
      : credit(reinterpret_cast<std::uint64_t*>(net_buffer +
                                                net_buffer_channel_offset(geometry, channel))),
        slots(net_buffer + net_buffer_channel_offset(geometry, channel) + kLineBytes) {}

  std::uint64_t* credit;
  std::byte* slots;
};

}  // namespace riser::ccnuma
