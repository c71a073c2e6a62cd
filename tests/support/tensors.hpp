// Floating-point test data, and how far results are from it.
#pragma once

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "tests/support/reference.hpp"

namespace riser::test {

using Numbers = std::vector<double>;

inline Bytes stored_as(ncclDataType_t type, const Numbers& numbers) {
  const std::size_t size = size_of(type);
  Bytes bytes(numbers.size() * size);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const auto bits = encode(type, numbers[i]);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

inline Numbers numbers_of(ncclDataType_t type, const Bytes& bytes) {
  const std::size_t size = size_of(type);
  Numbers numbers(bytes.size() / size);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[i * size], size);
    numbers[i] = decode(type, bits);
  }
  return numbers;
}

/// With heavy tails, and one channel in 50 that is so many times the rest.
inline Numbers activations(std::size_t count, std::uint64_t seed, double outlier = 8) {
  std::mt19937_64 random(seed);
  std::student_t_distribution<double> value(5);
  Numbers numbers(count);
  for (std::size_t i = 0; i < count; ++i) numbers[i] = value(random) * (i % 50 == 7 ? outlier : 1);
  return numbers;
}

inline Bytes noise(std::size_t size, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

/// The relative RMS error where the truth is finite. It is NaN unless all else is equal.
inline double error_of(const Numbers& found, const Numbers& truth) {
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) {
    if (std::isfinite(truth[i])) {
      errors += std::pow(found.at(i) - truth[i], 2);
      squares += std::pow(truth[i], 2);
    } else if (std::isnan(truth[i]) ? !std::isnan(found.at(i)) : found.at(i) != truth[i]) {
      return NAN;
    }
  }
  return std::sqrt(errors / squares);
}

}  // namespace riser::test
