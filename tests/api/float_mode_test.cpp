// Results are the same under every floating-point mode, and the caller keeps its own.
#if defined(__x86_64__)
#include <gmock/gmock.h>
#include <xmmintrin.h>

#include "riser/riser.hpp"
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

constexpr unsigned kDefault = 0x1f80;
constexpr unsigned kFlags = 0x3f;
/// Flushing, rounding up, rounding towards zero, and every trap.
constexpr std::array kModes{kDefault | 0x8040, kDefault | 0x4000, kDefault | 0x6000, 0U};

template <class Body>
void in_mode(unsigned mode, const Body& body) {
  _mm_setcsr(mode);
  body();
  const unsigned after = _mm_getcsr();
  _mm_setcsr(kDefault);
  EXPECT_EQ(after & ~kFlags, mode);
}

Bytes float_bytes(const std::vector<std::uint32_t>& words) {
  const auto bytes = std::as_bytes(std::span(words));
  return {bytes.begin(), bytes.end()};
}

class FloatModes : public testing::TestWithParam<Cluster> {};

TEST_P(FloatModes, ChangeNoResult) {
  for (const unsigned mode : kModes) {
    in_child(GetParam().environment(), [mode] {
      std::vector<TestRank> ranks;
      in_mode(mode, [&] { ranks = init_all(GetParam()); });
      for (const ncclRedOp_t op : {ncclSum, ncclAvg}) {
        // A subnormal, two sums that round, an overflow, and a third.
        const std::vector<std::vector<std::uint32_t>> inputs{
            {1200, 0x4040'0000, 0x4040'0000, 0x7f00'0000, 0x3f80'0000},
            {1200, 0x3000'0000, 0xb000'0000, 0x7f00'0000, 0},
            {1200, 0, 0, 0x7f00'0000, 0}};
        const Bytes expected =
            op == ncclSum ? float_bytes({3600, 0x4040'0000, 0x4040'0000, 0x7f80'0000, 0x3f80'0000})
                          : float_bytes({1200, 0x3f80'0000, 0x3f80'0000, 0x7f00'0000, 0x3eaa'aaab});
        std::vector<std::unique_ptr<Buffer>> buffers;
        for (const TestRank& self : ranks) {
          select(self);
          buffers.push_back(std::make_unique<Buffer>(self, float_bytes(inputs[self.rank])));
        }
        in_mode(mode, [&] {
          EXPECT_NCCL(ncclGroupStart());
          for (const TestRank& self : ranks) {
            std::byte* data = buffers[self.rank]->data();
            EXPECT_NCCL(ncclAllReduce(data, data, 5, ncclFloat, op, self.comm, self.stream));
          }
          EXPECT_NCCL(ncclGroupEnd());
        });
        for (const TestRank& self : ranks) {
          EXPECT_NCCL(self.finish());
          EXPECT_TRUE(same_bytes(buffers[self.rank]->read(), expected)) << mode << " " << op;
        }
      }
      in_mode(mode, [&] {
        for (const TestRank& self : ranks) EXPECT_NCCL(ncclCommDestroy(self.comm));
      });
    });
  }
}

INSTANTIATE_TEST_SUITE_P(All, FloatModes,
                         testing::Values(Cluster{kHostRanks, 3}, Cluster{"p2p", 3}),
                         testing::PrintToStringParamName());

TEST(FloatModesOnCards, AHostFunctionsModeDoesNotReachKernels) {
  run_ranks({"p2p", 2}, [](TestRank& self) {
    const Buffer buffer(self, float_bytes({1000}));
    EXPECT_HIP(hipLaunchHostFunc(self.stream, [](void*) { _mm_setcsr(kModes[0]); }, nullptr));
    EXPECT_NCCL(
        ncclAllReduce(buffer.data(), buffer.data(), 1, ncclFloat, ncclSum, self.comm, self.stream));
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(same_bytes(buffer.read(), float_bytes({2000})));
  });
}

TEST(FloatModesInCpp, ChangeNoResult) {
  in_child({}, [] {
    const UniqueId id = UniqueId::create();
    on_threads(kModes.size(), [&](int rank) {
      std::array<std::uint32_t, 2> bits{1000, 1000};
      const auto sum = [&](Communicator& communicator, int index) {
        const std::span value(reinterpret_cast<float*>(&bits[index]), 1);
        communicator.all_reduce(value, value);
      };
      in_mode(kModes[rank], [&] {
        Communicator communicator(id, rank, kModes.size(), Device::host());
        sum(communicator, 0);
        group([&] {
          EXPECT_EQ(_mm_getcsr() & ~kFlags, kModes[rank]);
          sum(communicator, 1);
        });
      });
      EXPECT_THAT(bits, testing::Each(4000));
    });
  });
}

}  // namespace
}  // namespace riser::test
#endif
