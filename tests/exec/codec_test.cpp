// The host's codecs on one chunk. The portable loops run the definitions that kernels run.
#include "exec/host/codec.hpp"

#include <gtest/gtest.h>

#include "exec/program.hpp"
#include "tests/support/tensors.hpp"

namespace riser::test {
namespace {

constexpr std::array kCodedTypes{ncclBfloat16, ncclFloat16, ncclFloat32};

struct Coder {
  Codec codec;
  ncclDataType_t type;

  /// Every instruction set must write the same bytes.
  [[nodiscard]] Bytes move(const Bytes& from, std::size_t plain_bytes, bool encodes) const {
    std::optional<Bytes> agreed;
    for (const SimdTarget& target : simd_targets()) {
      const auto bytes = static_cast<std::uint32_t>(plain_bytes);
      const auto slot_bytes = static_cast<std::uint32_t>(round_up(bytes, ccnuma::kLineBytes));
      Bytes to(encodes ? with_room_for_codes({1, 1, slot_bytes}).slot_bytes : bytes);
      BoundStep step{};
      step.source_count = step.target_count = 1;
      (encodes ? step.coded_targets : step.coded_sources) = 1;
      const Transfer transfer{{{from.data()}, {to.data()}}, bytes, 1, 1, 0, false, false};
      const Reduction reduction = make_reduction(static_cast<DataType>(type), ReduceOp::sum, 2);
      const CodedTransfer coded{transfer, step, reduction, step.coded_targets, codec};
      const std::uint32_t written = move_coded(coded, target);
      std::copy_n(from.begin(), coded.chunk.rest, to.begin());
      EXPECT_LE(encodes ? written : 0, to.size());
      if (encodes) to.resize(written);
      EXPECT_TRUE(to == agreed.value_or(to))
          << target.name << (encodes ? " encodes" : " decodes") << " otherwise";
      agreed = to;
    }
    return agreed.value();
  }

  [[nodiscard]] Bytes coded(const Bytes& plain) const { return move(plain, plain.size(), true); }
  [[nodiscard]] Bytes returned(const Bytes& plain) const {
    return move(coded(plain), plain.size(), false);
  }
  [[nodiscard]] double saving(const Bytes& plain) const {
    return static_cast<double>(plain.size()) / static_cast<double>(coded(plain).size());
  }
  [[nodiscard]] double error(const Numbers& numbers) const {
    const Bytes plain = stored_as(type, numbers);
    return error_of(numbers_of(type, returned(plain)), numbers_of(type, plain));
  }
};

TEST(LosslessCodec, KeepsEveryBitAtEverySize) {
  for (const ncclDataType_t type : kCodedTypes) {
    const Coder coder{Codec::lossless, type};
    Bytes in_order;
    for (std::size_t i = 0; i < 2 << 16; ++i)
      in_order.push_back(static_cast<std::byte>(i % 2 == 0 ? i >> 1 : i >> 9));
    EXPECT_TRUE(coder.returned(in_order) == in_order);
    for (std::size_t count = 1; count < 2500; count += 61) {
      Numbers numbers = activations(count, count, std::ldexp(1, static_cast<int>(count % 12)));
      for (std::size_t i = 0; i < count; i += 1 + count % 7) numbers[i] = i % 3 == 0 ? -0.0 : 0.0;
      for (const Bytes& plain : {stored_as(type, numbers), noise(count * size_of(type), count)})
        ASSERT_TRUE(coder.returned(plain) == plain) << type << " " << count;
    }
  }
}

TEST(LosslessCodec, SavesOnRealisticValuesAndCostsLittleOnNoise) {
  const Numbers numbers = activations(16 << 10, 1);
  for (const auto& [type, least] :
       {std::pair(ncclBfloat16, 1.3), {ncclFloat32, 1.12}, {ncclFloat16, 0.99}}) {
    const Coder coder{Codec::lossless, type};
    EXPECT_GE(coder.saving(stored_as(type, numbers)), least) << type;
    EXPECT_GE(coder.saving(noise(16 << 10, 2)), 1 / 1.02) << type;
  }
}

TEST(LossyCodecs, StayCloseWhateverTheValues) {
  Numbers alike = activations(4096, 3, 1);
  for (double& number : alike) number = 1 + number / 10;
  for (const ncclDataType_t type : kCodedTypes) {
    // A sum is coded twice.
    for (const auto& [codec, bound] : {std::pair(Codec::int8, 0.015), {Codec::int6, 0.05}}) {
      const Coder coder{codec, type};
      for (const Numbers& numbers : {activations(4099, 1), activations(4096, 2, 500), alike})
        EXPECT_LE(coder.error(numbers), bound / std::sqrt(2)) << type;
      const Bytes zeros(1024);
      EXPECT_TRUE(coder.returned(zeros) == zeros);
    }
  }
  EXPECT_LE((Coder{Codec::bf16, ncclFloat32}.error(alike)), 0x1p-8);
}

TEST(LossyCodecs, NeitherOverflowNorLoseTinyValues) {
  for (const double scale : {1e-33, 1e38}) {
    Numbers numbers = activations(1024, 4, 1);
    for (double& number : numbers) number = scale * std::clamp(number, -3.0, 3.0);
    EXPECT_LE((Coder{Codec::int8, ncclFloat32}.error(numbers)), 0.01) << scale;
  }
}

TEST(LossyCodecs, KeepNansAndInfinitiesInTheirPlaces) {
  Numbers numbers = activations(4096, 5, 1);
  for (std::size_t i = 0; i < numbers.size(); i += 13 + i / 16)
    numbers[i] = std::array<double, 3>{NAN, INFINITY, -INFINITY}[i % 3];
  for (const ncclDataType_t type : kCodedTypes) {
    EXPECT_LE((Coder{Codec::int8, type}.error(numbers)), 0.015);
    EXPECT_LE((Coder{Codec::int6, type}.error(numbers)), 0.05);
  }
  EXPECT_LE((Coder{Codec::bf16, ncclFloat32}.error(numbers)), 0x1p-8);
}

}  // namespace
}  // namespace riser::test
