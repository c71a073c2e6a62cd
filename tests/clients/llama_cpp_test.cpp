// llama.cpp's tensor parallelism: one thread drives every card, and sums in place inside a group.
#include <gmock/gmock.h>

#include <deque>

#include "tests/clients/tensor.hpp"

namespace riser::test {
namespace {

using testing::Each;

class LlamaCpp : public testing::TestWithParam<Cluster> {};

/// The current card stays whichever was set last. Results are read only after all the layers.
template <class T, class Encode>
void sum_layers(const std::vector<TestRank>& ranks, int layers, std::size_t count,
                ncclDataType_t type, Encode as_element) {
  std::vector<std::deque<Tensor<T>>> tensors(layers);
  for (int layer = 0; layer < layers; ++layer) {
    for (const TestRank& self : ranks) {
      if (self.on_card) {
        EXPECT_HIP(hipSetDevice((self.rank + 1) % self.size));
      }
      tensors[layer].emplace_back(self, count, as_element(-1));
    }
  }
  for (int layer = 0; layer < layers; ++layer) {
    for (const TestRank& self : ranks)
      tensors[layer][self.rank].fill(as_element(layer + self.rank));
    EXPECT_NCCL(ncclGroupStart());
    for (const TestRank& self : ranks) {
      T* data = tensors[layer][self.rank].data();
      EXPECT_NCCL(ncclAllReduce(data, data, count, type, ncclSum, self.comm, self.stream));
    }
    EXPECT_NCCL(ncclGroupEnd());
    if (ranks[0].on_card) {
      EXPECT_HIP(hipGetLastError());
    }
  }
  for (int layer = 0; layer < layers; ++layer) {
    for (const auto& tensor : tensors[layer])
      EXPECT_THAT(tensor.read(), Each(as_element(3 * layer + 3)));
  }
}

TEST_P(LlamaCpp, SumsTokensInFloatAndPromptsInBfloat16) {
  const Cluster& cluster = GetParam();
  in_child(cluster.environment(), [&] {
    const std::array devices{1, 2, 0};  // As --device orders them.
    std::array<ncclComm_t, 3> comms{};
    ASSERT_EQ(ncclCommInitAll(comms.data(), 3, devices.data()), ncclSuccess);
    std::vector<TestRank> ranks;
    for (int rank = 0; rank < 3; ++rank) {
      TestRank& self = ranks.emplace_back(TestRank{rank, 3, cluster.on_cards(), comms[rank]});
      if (!self.on_card) continue;
      EXPECT_HIP(hipSetDevice(devices[rank]));
      self.stream = new_stream();
    }
    sum_layers<std::uint16_t>(ranks, 1, 131'072, ncclBfloat16, [](int value) {
      return static_cast<std::uint16_t>(encode(ncclBfloat16, value));
    });
    sum_layers<float>(ranks, 12, 4096, ncclFloat,
                      [](int value) { return static_cast<float>(value); });
    for (ncclComm_t comm : comms) EXPECT_NCCL(ncclCommDestroy(comm));
  });
}

INSTANTIATE_TEST_SUITE_P(All, LlamaCpp, testing::ValuesIn(client_clusters(Spread::threads)),
                         testing::PrintToStringParamName());

/// It falls back after a failed initialisation, but takes any later HIP error for fatal.
TEST(LlamaCppFallback, FindsTheCardsUsableAfterAFailedInitialisation) {
  in_child({{"RISER_VGPU", "stale-host:2"},
            {"RISER_VGPU_ABI", "7"},
            {"NCCL_DEBUG", "none"},
            {"RISER_TIMEOUT", "8"}},
           [] {
             std::array<ncclComm_t, 2> comms{};
             EXPECT_NE(ncclCommInitAll(comms.data(), 2, nullptr), ncclSuccess);
             EXPECT_HIP(hipGetLastError());
             for (int card = 0; card < 2; ++card) {
               EXPECT_HIP(hipSetDevice(card));
               EXPECT_HIP(hipDeviceSynchronize());
             }
           });
}

}  // namespace
}  // namespace riser::test
