// What a failure or an exit must not take with it.
#include <span>

#include "tests/faults/support.hpp"

namespace riser::test {
namespace {

/// In place, a rank's own block is input alone. With one block, that is all of a broadcast.
void expect_own_block_kept(const TestRank& self, ncclComm_t comm, Kind kind, std::size_t bytes) {
  const Buffer buffer(self, Bytes(bytes * self.size, std::byte{7}));
  std::byte* all = buffer.data();
  std::byte* own = all + bytes * self.rank;
  const int root = self.rank;
  const std::map<Kind, std::function<ncclResult_t()>> calls{
      {Kind::broadcast, [&] { return ncclBcast(own, bytes, ncclInt8, root, comm, self.stream); }},
      {Kind::scatter,
       [&] { return ncclScatter(all, own, bytes, ncclInt8, root, comm, self.stream); }},
      {Kind::gather,
       [&] { return ncclGather(own, all, bytes, ncclInt8, root, comm, self.stream); }},
      {Kind::all_gather,
       [&] { return ncclAllGather(own, all, bytes, ncclInt8, comm, self.stream); }},
      {Kind::all_to_all,
       [&] { return ncclAllToAll(all, all, bytes, ncclInt8, comm, self.stream); }}};
  const hip::GraphExec graph = capture(self.stream, [&] { EXPECT_NCCL(calls.at(kind)()); });
  EXPECT_NCCL(ncclCommAbort(comm));
  EXPECT_HIP(hipGraphLaunch(graph, self.stream));
  EXPECT_HIP(hipStreamSynchronize(self.stream));
  EXPECT_HIP(hipGraphExecDestroy(graph));

  const bool receives = kind != Kind::broadcast && kind != Kind::scatter;
  Bytes expected(bytes * self.size, receives ? std::byte{0xff} : std::byte{7});
  std::ranges::fill(std::span(expected).subspan(bytes * self.rank, bytes), std::byte{7});
  EXPECT_TRUE(same_bytes(buffer.read(), expected)) << static_cast<int>(kind) << ", " << bytes;
}

class FailedCalls : public testing::TestWithParam<std::pair<const char*, std::size_t>> {};

TEST_P(FailedCalls, PoisonWhatTheyWriteAndSpareWhatTheyOnlyRead) {
  const auto [algorithm, bytes] = GetParam();
  const Environment settings{{"RISER_ALGO", algorithm}, {"NCCL_DEBUG", "none"}};
  const Cluster cluster{"no-p2p", 3, Spread::threads, settings};
  in_child(cluster.environment(), [&] {
    for (const Kind kind :
         {Kind::broadcast, Kind::scatter, Kind::gather, Kind::all_gather, Kind::all_to_all}) {
      const std::vector<TestRank> ranks = init_all(cluster);
      select(ranks[1]);
      expect_own_block_kept(ranks[1], ranks[1].comm, kind, bytes);
      for (const int other : {0, 2}) EXPECT_NCCL(ncclCommDestroy(ranks[other].comm));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(All, FailedCalls,
                         testing::Values(std::pair("oneshot", 400), std::pair("oneshot", 200'001),
                                         std::pair("ring", 200'001), std::pair("tree", 401)),
                         [](const auto& each) {
                           return each.param.first + std::to_string(each.param.second);
                         });

TEST(Exiting, StraightAfterACardsCallLosesNoneOfItsMessages) {
  const Cluster cluster{"no-p2p", 2, Spread::processes, {{"RISER_TRANSPORT", "tcp"}}};
  for (const std::size_t count : {1, 1000, 100'000}) {
    run_ranks(cluster, [&](TestRank& self) {
      const CheckedCall call(self, {.kind = Kind::broadcast, .count = count, .root = 1});
      const hip::GraphExec graph = capture(self.stream, [&] { EXPECT_NCCL(call.start()); });
      // After a pause the proxy looks seldom, and a replay does not wake it.
      std::this_thread::sleep_for(700ms);
      EXPECT_HIP(hipGraphLaunch(graph, self.stream));
      EXPECT_NCCL(self.finish());
      if (self.rank == 1) _exit(0);
      call.verify();
    });
  }
}

}  // namespace
}  // namespace riser::test
