#include "api/torch/tensor.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

namespace riser::pytorch {
namespace {

using Uses = std::array<int, 256>;

Tensor random_tensor(std::mt19937& dice, std::byte* memory) {
  const auto parts = static_cast<std::uint32_t>(1 + dice() % 3);
  Tensor tensor{memory + dice() % 24, {"", ElementType::Kind::bytes, DataType::uint8, parts}, 1};
  for (std::size_t axes = dice() % 4; axes > 0; --axes) {
    tensor.axes.push_back(
        {static_cast<std::int64_t>(1 + dice() % 3), static_cast<std::int64_t>(dice() % 24)});
    tensor.count *= tensor.axes.back().size;
  }
  if (tensor.is_contiguous()) tensor.count = dice() % 3;
  return tensor;
}

/// Each byte of the memory holds its own offset.
Uses uses_of(const Tensor& tensor) {
  std::vector<std::byte> offsets(tensor.bytes());
  pack(tensor, offsets.data());
  Uses uses{};
  for (const std::byte offset : offsets) ++uses[std::to_integer<int>(offset)];
  return uses;
}

TEST(TorchTensors, OverlapExactlyWhenTheyShareAByte) {
  std::array<std::byte, 256> memory{};
  for (std::size_t i = 0; i < memory.size(); ++i) memory[i] = static_cast<std::byte>(i);
  std::mt19937 dice(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  for (int round = 0; round < 20'000; ++round) {
    const std::array both{random_tensor(dice, memory.data()), random_tensor(dice, memory.data())};
    const Uses first = uses_of(both[0]);
    const Uses second = uses_of(both[1]);
    bool shared = false;
    bool repeated = false;
    for (std::size_t i = 0; i < memory.size(); ++i) {
      shared = shared || (first[i] != 0 && second[i] != 0);
      repeated = repeated || first[i] + second[i] > 1;
    }
    ASSERT_EQ(overlap({both.data(), 1}, {&both[1], 1}), shared) << round;
    ASSERT_EQ(overlap_among(both), repeated) << round;
  }
}

}  // namespace
}  // namespace riser::pytorch
