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
  std::uint64_t sign;
  std::uint64_t largest;  ///< The next code is infinity, if the format has one.
};

SmallFloat format_of(ncclDataType_t type) {
  if (type == ncclFloat8e4m3) return {3, 7, 0x80, 0x7e};
  if (type == ncclFloat8e5m2) return {2, 15, 0x80, 0x7b};
  return type == ncclFloat16 ? SmallFloat{10, 15, 0x8000, 0x7bff}
                             : SmallFloat{7, 127, 0x8000, 0x7f7f};
}

std::uint64_t noise(std::uint64_t seed, int rank, std::size_t index) {
  std::uint64_t value =
      (seed * 1009 + rank + 1) * 0xd134'2543'de82'ef95 + index * 0x9e37'79b9'7f4a'7c15;
  value = (value ^ value >> 32) * 0xd6e8'feb8'6659'fd93;
  return value ^ value >> 29;
}

double float_input(const Data& data, int rank, std::size_t index) {
  constexpr std::array kFactors{1.0, -1.0, 1.0, 1.0, -1.0, 1.0, 2.0, 0.5};
  const std::uint64_t random = noise(data.seed, rank, index);
  const bool narrow = size_of(data.type) == 1;
  if (data.op == ncclProd) return kFactors[random % (narrow && rank >= 6 ? 6 : kFactors.size())];
  if (narrow || data.premultiplied) return rank < 8 ? static_cast<int>(random % 3) - 1 : 0;
  return (static_cast<int>(random % 31) - 15) / 4.0;
}

std::uint64_t input_bits(const Data& data, int rank, std::size_t index) {
  return is_float(data.type) ? encode(data.type, float_input(data, rank, index))
                             : noise(data.seed, rank, index);
}

template <class T>
T apply(ncclRedOp_t op, T left, T right) {
  if (op == ncclMin) return std::min(left, right);
  if (op == ncclMax) return std::max(left, right);
  return op == ncclProd ? left * right : left + right;
}

std::uint64_t reduce_floats(const Data& data, int ranks, std::size_t index,
                            std::optional<int> biased_rank) {
  const auto term = [&](int rank) {
    return float_input(data, rank, index) *
           (data.premultiplied ? decode(data.type, data.factor(rank)) : 1);
  };
  double result = term(0);
  for (int rank = 1; rank < ranks; ++rank) result = apply(data.op, result, term(rank));
  const std::uint64_t bits = encode(data.type, data.op == ncclAvg ? result / ranks : result);
  if (!biased_rank) return bits;
  return encode(data.type, apply(data.op, decode(data.type, bits),
                                 float_input(data.biases(), *biased_rank, index)));
}

std::uint64_t reduce_integers(const Data& data, int ranks, std::size_t index,
                              std::optional<int> biased_rank) {
  const bool is_signed = data.type == ncclInt8 || data.type == ncclInt32 || data.type == ncclInt64;
  const std::size_t spare = 64 - 8 * size_of(data.type);
  const auto value_of = [&](std::uint64_t bits) -> __int128 {
    if (is_signed) return static_cast<std::int64_t>(bits << spare) >> spare;
    return bits << spare >> spare;
  };
  const auto combine = [&](std::uint64_t left, std::uint64_t right) {
    return data.op == ncclMin || data.op == ncclMax
               ? static_cast<std::uint64_t>(apply(data.op, value_of(left), value_of(right)))
               : apply(data.op, left, right);
  };
  const auto term = [&](int rank) {
    return noise(data.seed, rank, index) * (data.premultiplied ? data.factor(rank) : 1);
  };
  std::uint64_t result = term(0);
  for (int rank = 1; rank < ranks; ++rank) result = combine(result, term(rank));
  if (data.op == ncclAvg) result = static_cast<std::uint64_t>(value_of(result) / ranks);
  return biased_rank ? combine(result, input_bits(data.biases(), *biased_rank, index)) : result;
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
  constexpr std::array<std::size_t, ncclNumTypes> kSizes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return kSizes.at(type);
}

bool is_float(ncclDataType_t type) { return type >= ncclFloat16; }

std::uint64_t encode(ncclDataType_t type, double value) {
  if (type == ncclFloat64) return std::bit_cast<std::uint64_t>(value);
  if (type == ncclFloat32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  const auto [fraction_bits, bias, sign_bit, largest] = format_of(type);
  const std::uint64_t sign = std::signbit(value) ? sign_bit : 0;
  if (std::isnan(value)) return sign_bit - 1;
  if (std::isinf(value)) return sign | (type == ncclFloat8e4m3 ? largest : largest + 1);
  const std::uint64_t overflow = size_of(type) == 1 ? largest : largest + 1;
  const int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
  const auto steps = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), fraction_bits - exponent)));
  return sign |
         std::min(overflow,
                  (static_cast<std::uint64_t>(exponent + bias - 1) << fraction_bits) + steps);
}

double decode(ncclDataType_t type, std::uint64_t bits) {
  if (type == ncclFloat64) return std::bit_cast<double>(bits);
  if (type == ncclFloat32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  const auto [fraction_bits, bias, sign_bit, largest] = format_of(type);
  const std::uint64_t code = bits & (sign_bit - 1);
  const int exponent = static_cast<int>(code >> fraction_bits);
  const int fraction = static_cast<int>(bits % (1U << fraction_bits));
  double magnitude = std::ldexp(fraction + (exponent != 0 ? 1 << fraction_bits : 0),
                                std::max(exponent, 1) - bias - fraction_bits);
  if (code > largest) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & sign_bit) != 0 ? -magnitude : magnitude;
}

Bytes Data::input(int rank) const {
  return tabulate(*this, [&](std::size_t i) { return input_bits(*this, rank, i); });
}

std::uint64_t Data::factor(int rank) const {
  if (!is_float(type)) return noise(~seed, rank, 0);
  if (size_of(type) == 1) return encode(type, (seed + rank) % 2 == 0 ? 2 : -2);
  return encode(type, (seed + rank) % 2 == 0 ? 3 : -0.5);
}

Bytes Data::reduced(int ranks, std::optional<int> biased_rank) const {
  return tabulate(*this, [&](std::size_t i) {
    return (is_float(type) ? reduce_floats : reduce_integers)(*this, ranks, i, biased_rank);
  });
}

}  // namespace riser::test
