#include "socket/siphash.hpp"

#include <endian.h>

#include <algorithm>
#include <bit>

namespace riser::tcp {
namespace {

using State = std::array<std::uint64_t, 4>;

void sip_rounds(State& v, int rounds) {
  const auto mix = [](std::uint64_t& sum, std::uint64_t& turned, int bits) {
    sum += turned;
    turned = std::rotl(turned, bits) ^ sum;
  };
  for (int round = 0; round < rounds; ++round) {
    mix(v[0], v[1], 13);
    mix(v[2], v[3], 16);
    v[0] = std::rotl(v[0], 32);
    mix(v[2], v[1], 17);
    mix(v[0], v[3], 21);
    v[2] = std::rotl(v[2], 32);
  }
}

void absorb(State& v, std::uint64_t word) {
  v[3] ^= word;
  sip_rounds(v, 2);
  v[0] ^= word;
}

std::uint64_t little_endian(std::span<const std::byte> bytes) {
  std::uint64_t word = 0;
  std::ranges::copy(bytes, reinterpret_cast<std::byte*>(&word));
  return le64toh(word);
}

}  // namespace

std::uint64_t siphash(const std::array<std::uint64_t, 2>& key, std::span<const std::byte> message) {
  State v{key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d, key[0] ^ 0x6c7967656e657261,
          key[1] ^ 0x7465646279746573};
  const std::uint64_t length = message.size();
  for (; message.size() >= 8; message = message.subspan(8))
    absorb(v, little_endian(message.first(8)));
  absorb(v, little_endian(message) | length << 56);
  v[2] ^= 0xff;
  sip_rounds(v, 4);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

}  // namespace riser::tcp
