#include <gmock/gmock.h>

#include <deque>
#include <thread>

#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

class Groups : public testing::TestWithParam<Cluster> {};

TEST_P(Groups, LetOneThreadDriveEveryRank) {
  in_child(GetParam().environment(), [] {
    const auto ranks = init_all(GetParam());
    check_from_one_thread({ranks}, {{Kind::all_reduce, 300'001}});
    check_from_one_thread({ranks}, random_cases(1, 3, GetParam().ranks, 10'000));
    for (const TestRank& rank : ranks) EXPECT_NCCL(ncclCommDestroy(rank.comm));
  });
}

TEST_P(Groups, MixCommunicatorsStreamsAndTypesInListsOfAnyLength) {
  in_child(GetParam().environment(), [] {
    const std::vector communicators{init_all(GetParam()), init_all(GetParam())};
    for (const int length : {2, 5, 300})
      check_from_one_thread(communicators, random_cases(length, length, GetParam().ranks, 300));
  });
}

TEST_P(Groups, MayHoldInitialisation) {
  in_child(GetParam().environment(), [] {
    ncclUniqueId id;
    EXPECT_NCCL(ncclGetUniqueId(&id));
    std::vector<TestRank> ranks(GetParam().ranks);
    EXPECT_NCCL(ncclGroupStart());
    for (int rank = 0; rank < GetParam().ranks; ++rank) {
      ranks[rank] = {rank, GetParam().ranks, GetParam().on_cards()};
      select(ranks[rank]);
      EXPECT_NCCL(ncclCommInitRank(&ranks[rank].comm, GetParam().ranks, id, rank));
    }
    EXPECT_NCCL(ncclGroupEnd());
    check_from_one_thread({ranks}, {{Kind::gather, 1000}});
  });
}

TEST_P(Groups, RunNothingWhenOneCallIsRefused) {
  run_ranks(GetParam(), [](TestRank& self) {
    const Bytes contents(40, std::byte{1});
    const Buffer buffer(self, contents);
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclAllReduce(buffer.data(), buffer.data(), 10, ncclInt32, ncclSum, self.comm,
                              self.stream));
    EXPECT_EQ(
        ncclBroadcast(buffer.data(), buffer.data(), 10, ncclInt32, 99, self.comm, self.stream),
        ncclInvalidArgument);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_THAT(ncclGetLastError(self.comm), testing::HasSubstr("root is 99"));
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
    EXPECT_NCCL(self.finish());
    EXPECT_TRUE(same_bytes(buffer.read(), contents));
    check(self, {Kind::all_reduce, 10});
  });
}

TEST_P(Groups, MayHoldThousandsOfCalls) {
  run_ranks(GetParam(), [](TestRank& self) {
    constexpr std::size_t kCalls = 2100;
    const Buffer buffer(self, Bytes(kCalls, std::byte{1}));
    EXPECT_NCCL(ncclGroupStart());
    for (std::byte* element = buffer.data(); element < buffer.data() + kCalls; ++element) {
      const std::size_t count = (element - buffer.data()) % 50 == 49 ? 1 : 0;
      EXPECT_NCCL(
          ncclAllReduce(element, element, count, ncclInt8, ncclSum, self.comm, self.stream));
    }
    EXPECT_NCCL(ncclGroupEnd());
    EXPECT_NCCL(self.finish());
    Bytes expected(kCalls, std::byte{1});
    for (std::size_t i = 49; i < kCalls; i += 50) expected[i] = static_cast<std::byte>(self.size);
    EXPECT_TRUE(same_bytes(buffer.read(), expected));
  });
}

TEST_P(Groups, CanBeSimulatedWithoutRunning) {
  run_ranks(GetParam(), [](TestRank& self) {
    const Bytes contents(1 << 20, std::byte{1});
    const Buffer buffer(self, contents);
    const auto estimate = [&](std::size_t count) {
      ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
      EXPECT_NCCL(ncclGroupStart());
      EXPECT_NCCL(ncclAllReduce(buffer.data(), buffer.data(), count, ncclInt8, ncclSum, self.comm,
                                self.stream));
      EXPECT_NCCL(ncclGroupSimulateEnd(&info));
      return info.estimatedTime;
    };
    EXPECT_GT(estimate(1), 0);
    EXPECT_GT(estimate(contents.size()), 10 * estimate(1));
    check(self, {Kind::all_reduce, 10});
    EXPECT_TRUE(same_bytes(buffer.read(), contents));
  });
}

INSTANTIATE_TEST_SUITE_P(All, Groups,
                         testing::Values(Cluster{kHostRanks, 3}, Cluster{"p2p", 3},
                                         Cluster{"no-p2p", 3}),
                         testing::PrintToStringParamName());

TEST(Streams, CallsReturnBeforeTheyRunAndLongListsOutliveThem) {
  run_ranks({"p2p", 2}, [](TestRank& self) {
    std::deque<CheckedCall> calls;
    for (const Case& spec : random_cases(7, 40, self.size, 1000)) calls.emplace_back(self, spec);
    Gate gate(self.stream);
    for (std::size_t first = 0; first < calls.size(); first += 8) {
      EXPECT_NCCL(ncclGroupStart());
      for (std::size_t i = first; i < first + 8; ++i) EXPECT_NCCL(calls[i].start());
      EXPECT_NCCL(ncclGroupEnd());
    }
    EXPECT_EQ(hip::hipStreamQuery(self.stream), hip::Status::not_ready);
    gate.open();
    EXPECT_NCCL(self.finish());
    for (const CheckedCall& call : calls) call.verify();
  });
}

TEST(Streams, OfOneCommunicatorKeepTheOrderOfItsCalls) {
  run_ranks({"p2p", 2}, [](TestRank& self) {
    hipStream_t other = nullptr;
    EXPECT_HIP(hipStreamCreateWithFlags(&other, hip::kStreamNonBlocking));
    const CheckedCall first(self, {.kind = Kind::all_reduce, .count = 500, .seed = 1});
    const CheckedCall second(self, {.kind = Kind::all_reduce, .count = 500, .seed = 2});
    // Only one rank's first stream is held up, so its second call would pair with the peer's first.
    Gate gate(self.stream);
    if (self.rank == 1) gate.open();
    EXPECT_NCCL(first.start());
    EXPECT_NCCL(second.start(other));
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    if (self.rank == 0) gate.open();
    EXPECT_HIP(hipStreamSynchronize(other));
    EXPECT_NCCL(self.finish());
    first.verify();
    second.verify();
  });
}

TEST(Streams, TheCallersCardStaysCurrent) {
  in_child({{"RISER_VGPU", "p2p:3"}}, [] {
    const auto ranks = init_all({"p2p", 3});
    check_from_one_thread({ranks}, {{Kind::all_reduce, 10}});
    for (const TestRank& rank : ranks) EXPECT_NCCL(ncclCommDestroy(rank.comm));
    int device = -1;
    EXPECT_HIP(hipGetDevice(&device));
    EXPECT_EQ(device, 2);
    EXPECT_HIP(hipGetLastError());
  });
}

}  // namespace
}  // namespace riser::test
