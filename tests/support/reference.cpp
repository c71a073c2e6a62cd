#include "tests/support/reference.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace riser::test {
namespace {

struct SmallFloat {
  int fraction_bits;
  int bias;
};

SmallFloat format_of(ncclDataType_t type) {
  return type == ncclFloat16 ? SmallFloat{10, 15} : SmallFloat{7, 127};
}

std::uint64_t noise(std::uint64_t seed, int rank, std::size_t index) {
  std::uint64_t value =
      (seed * 1009 + rank + 1) * 0xd134'2543'de82'ef95 + index * 0x9e37'79b9'7f4a'7c15;
  value = (value ^ value >> 32) * 0xd6e8'feb8'6659'fd93;
  return value ^ value >> 29;
}

double float_input(ncclRedOp_t op, std::uint64_t random) {
  constexpr std::array kFactors{1.0, -1.0, 1.0, 1.0, -1.0, 1.0, 2.0, 0.5};
  return op == ncclProd ? kFactors[random % kFactors.size()]
                        : (static_cast<int>(random % 31) - 15) / 4.0;
}

template <class T>
T apply(ncclRedOp_t op, T left, T right) {
  if (op == ncclMin) return std::min(left, right);
  if (op == ncclMax) return std::max(left, right);
  return op == ncclProd ? left * right : left + right;
}

std::uint64_t reduce_floats(const Data& data, int ranks, std::size_t index) {
  double result = float_input(data.op, noise(data.seed, 0, index));
  for (int rank = 1; rank < ranks; ++rank)
    result = apply(data.op, result, float_input(data.op, noise(data.seed, rank, index)));
  return encode(data.type, data.op == ncclAvg ? result / ranks : result);
}

std::uint64_t reduce_integers(const Data& data, int ranks, std::size_t index) {
  const bool is_signed = data.type == ncclInt8 || data.type == ncclInt32 || data.type == ncclInt64;
  const std::size_t spare = 64 - 8 * size_of(data.type);
  const auto value_of = [&](std::uint64_t bits) -> __int128 {
    if (is_signed) return static_cast<std::int64_t>(bits << spare) >> spare;
    return bits << spare >> spare;
  };
  std::uint64_t result = noise(data.seed, 0, index);
  for (int rank = 1; rank < ranks; ++rank) {
    const std::uint64_t next = noise(data.seed, rank, index);
    result = data.op == ncclMin || data.op == ncclMax
                 ? static_cast<std::uint64_t>(apply(data.op, value_of(result), value_of(next)))
                 : apply(data.op, result, next);
  }
  return data.op == ncclAvg ? static_cast<std::uint64_t>(value_of(result) / ranks) : result;
}

template <class BitsAt>
Bytes tabulate(const Data& data, BitsAt bits_at) {
  const std::size_t size = size_of(data.type);
  Bytes bytes(data.count * size);
  for (std::size_t i = 0; i < data.count; ++i) {
    const std::uint64_t bits = bits_at(i);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

}  // namespace

std::size_t size_of(ncclDataType_t type) {
  constexpr std::array<std::size_t, ncclNumTypes> kSizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return kSizes.at(type);
}

bool is_float(ncclDataType_t type) { return type >= ncclFloat16; }

std::uint64_t encode(ncclDataType_t type, double value) {
  if (type == ncclFloat64) return std::bit_cast<std::uint64_t>(value);
  if (type == ncclFloat32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  const auto [fraction_bits, bias] = format_of(type);
  const std::uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  const std::uint64_t infinity = static_cast<std::uint64_t>(2 * bias + 1) << fraction_bits;
  if (std::isnan(value)) return 0x7fff;
  if (std::isinf(value)) return sign | infinity;
  const int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
  const auto steps = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  return sign |
         std::min(infinity,
                  (static_cast<std::uint64_t>(exponent + bias - 1) << fraction_bits) + steps);
}

double decode(ncclDataType_t type, std::uint64_t bits) {
  if (type == ncclFloat64) return std::bit_cast<double>(bits);
  if (type == ncclFloat32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  const auto [fraction_bits, bias] = format_of(type);
  const int exponent = static_cast<int>((bits & 0x7fff) >> fraction_bits);
  const int fraction = static_cast<int>(bits % (1U << fraction_bits));
  double magnitude = std::ldexp(fraction + (exponent != 0 ? 1 << fraction_bits : 0),
                                std::max(exponent, 1) - bias - fraction_bits);
  if (exponent == 2 * bias + 1) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

Bytes Data::input(int rank) const {
  return tabulate(*this, [&](std::size_t i) {
    return is_float(type) ? encode(type, float_input(op, noise(seed, rank, i)))
                          : noise(seed, rank, i);
  });
}

Bytes Data::reduced(int ranks) const {
  return tabulate(*this, [&](std::size_t i) {
    return is_float(type) ? reduce_floats(*this, ranks, i) : reduce_integers(*this, ranks, i);
  });
}

}  // namespace riser::test
