// Accesses of up to 8 bytes, for the end of a buffer.
#pragma once

#include <cstddef>
#include <cstdint>

#include "transports/ccnuma/compiler_hints.hpp"

namespace riser::kernel {

/// From 1 to 8 bytes, and none beyond them, by loads that overlap and so share a round trip.
RISER_DEVICE std::uint64_t load_bytes(const std::byte* from, std::uint32_t bytes) {
  const auto part = [&]<class T>(T, std::uint32_t at) RISER_INLINE {
    return std::uint64_t{device::load<T>(from + at)} << 8 * at;
  };
  if (bytes >= 4) return part(std::uint32_t{}, 0) | part(std::uint32_t{}, bytes - 4);
  RISER_MARK(aside);
  return part(std::uint8_t{}, 0) | part(std::uint8_t{}, bytes / 2) |
         part(std::uint8_t{}, bytes - 1);
}

RISER_DEVICE void store_bytes(std::byte* to, std::uint64_t value, std::uint32_t bytes) {
  if (bytes == sizeof value) return device::store(to, value);
  RISER_NO_UNROLL
  for (std::uint32_t i = 0; i < bytes; ++i)
    device::store(to + i, static_cast<std::uint8_t>(value >> 8 * i));
}

}  // namespace riser::kernel
