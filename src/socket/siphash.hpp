#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace riser::tcp {

/// SipHash-2-4, the keyed hash of Aumasson and Bernstein.
std::uint64_t siphash(const std::array<std::uint64_t, 2>& key, std::span<const std::byte> message);

}  // namespace riser::tcp
