#include "tests/api/one_sided.hpp"

#include <atomic>

#include "tests/support/outcomes.hpp"

namespace riser::test {
namespace {

class OneSided : public testing::TestWithParam<Cluster> {
 protected:
  static Cluster with(const Environment& extra) {
    Cluster cluster = GetParam();
    cluster.extra.insert(extra.begin(), extra.end());
    return cluster;
  }
};

TEST_P(OneSided, PutsOfAnySizeArriveInOrder) {
  run_ranks(GetParam(), [](TestRank& self) {
    check_puts_in_a_ring(self, 1, 20);
    check_puts_in_a_ring(self, 4099, 9);
    check_puts_in_a_ring(self, 700'001, 1);
  });
}

TEST_P(OneSided, AllPutToAllAndSignalsMakeABarrier) {
  run_ranks(GetParam(), [](TestRank& self) {
    constexpr std::size_t kBytes = 1000;
    const PutTarget target(self, kBytes * self.size);
    std::vector<ncclWaitSignalDesc_t> all;
    all.reserve(self.size);
    for (int peer = 0; peer < self.size; ++peer) all.push_back({1, peer, 0, 0});
    for (int round = 0; round < 3; ++round) {
      const Buffer source(self, put_message(kBytes, 10 * round + self.rank));
      Bytes expected;
      for (int peer = 0; peer < self.size; ++peer) {
        std::ranges::copy(put_message(kBytes, 10 * round + peer), std::back_inserter(expected));
        EXPECT_NCCL(ncclSignal(peer, 0, 0, 0, self.comm, self.stream));
      }
      EXPECT_NCCL(ncclWaitSignal(self.size, all.data(), self.comm, self.stream));
      for (int peer = 0; peer < self.size; ++peer)
        EXPECT_NCCL(put_bytes(self, source, kBytes, peer, target, self.rank * kBytes));
      EXPECT_NCCL(ncclWaitSignal(self.size, all.data(), self.comm, self.stream));
      EXPECT_NCCL(self.finish());
      EXPECT_TRUE(same_bytes(target.read(), expected));
    }
  });
}

/// The target is in a collective meanwhile, which takes its card's only ordinary hardware queue.
TEST_P(OneSided, APutCompletesWithoutItsTarget) {
  run_ranks(with({{"GPU_MAX_HW_QUEUES", "1"}}), [](TestRank& self) {
    constexpr std::size_t kBytes = 600'000;
    const PutTarget target(self, kBytes);
    const Buffer source(self, put_message(kBytes, 0));
    if (self.rank == 0) {
      EXPECT_NCCL(put_bytes(self, source, kBytes, 1, target));
    }
    EXPECT_NCCL(
        ncclAllReduce(source.data(), source.data(), 1, ncclUint8, ncclMax, self.comm, self.stream));
    EXPECT_NCCL(self.finish());
    // The order runs through another process, where ThreadSanitizer cannot follow it.
    if (!self.on_card) {
      EXPECT_NCCL(ncclCommWindowDeregister(self.comm, target.window));
    }
    EXPECT_TRUE(same_bytes(target.read(), self.rank == 1 ? put_message(kBytes, 0) : Bytes(kBytes)));
  });
}

TEST_P(OneSided, OneThreadDrivesAllRanksInAGroupOrInGraphs) {
  in_child(GetParam().environment(), [] {
    const std::vector<TestRank> ranks = init_all(GetParam());
    if (GetParam().on_cards()) hip::hipSetDevice(0);
    const PutTarget here(ranks[0], 100);
    if (GetParam().on_cards()) hip::hipSetDevice(1);
    const PutTarget there(ranks[1], 100);
    const Buffer source(ranks[1], put_message(100, 1));
    const auto echo = [&] {
      EXPECT_NCCL(await_signals(ranks[0], 1));
      EXPECT_NCCL(put_bytes(ranks[0], here, 100, 1, here));
    };
    const auto ask = [&] {
      EXPECT_NCCL(put_bytes(ranks[1], source, 100, 0, there));
      EXPECT_NCCL(await_signals(ranks[1], 0));
    };
    EXPECT_NCCL(ncclGroupStart());
    echo();
    ask();
    EXPECT_NCCL(ncclGroupEnd());
    EXPECT_NCCL(ranks[1].finish());
    EXPECT_TRUE(same_bytes(there.read(), put_message(100, 1)));
    if (!GetParam().on_cards()) return;

    const std::array graphs{capture(ranks[0].stream, echo), capture(ranks[1].stream, ask)};
    for (int round = 2; round < 5; ++round) {
      EXPECT_HIP(
          hipMemcpy(source.data(), put_message(100, round).data(), 100, hip::Copy::inferred));
      for (const int rank : {0, 1}) EXPECT_HIP(hipGraphLaunch(graphs[rank], ranks[rank].stream));
      EXPECT_NCCL(ranks[1].finish());
      EXPECT_TRUE(same_bytes(there.read(), put_message(100, round)));
    }
    EXPECT_NCCL(ranks[0].finish());
  });
}

TEST_P(OneSided, BadArgumentsAreNamedAndWriteNothing) {
  run_ranks(with({{"NCCL_DEBUG", "none"}}), [](TestRank& self) {
    const PutTarget target(self, 100 + self.rank);
    const Buffer source(self, put_message(200, 0));
    const auto refused = [](ncclResult_t result, const std::string& text) {
      expect_error(result, ncclInvalidArgument, text);
    };
    refused(put_bytes(self, source, 100, 1, target, 2),
            "100 bytes at peerWinOffset 2 reach outside the 101 bytes that rank 1");
    refused(put_bytes(self, source, 2, 1, target, SIZE_MAX), "reach outside");
    refused(put_bytes(self, source, 1, self.size, target), "peer is");
    refused(
        ncclPutSignal(source.data(), 1, ncclInt, 0, nullptr, 0, 0, 0, 0, self.comm, self.stream),
        "peerWin");
    refused(ncclSignal(0, 1, 0, 0, self.comm, self.stream), "sigIdx is 1");
    refused(ncclSignal(0, 0, 2, 0, self.comm, self.stream), "ctx is 2");
    refused(ncclSignal(0, 0, 0, 3, self.comm, self.stream), "flags is 3");
    refused(await_signals(self, 0, 0), "opCnt is 0");
    refused(ncclWaitSignal(1, nullptr, self.comm, self.stream), "signalDescs is null");

    if (self.rank == 0) {
      EXPECT_NCCL(ncclCommWindowDeregister(self.comm, target.window));
    }
    check_puts_in_a_ring(self, 10, 1);
    if (self.rank == 1) refused(put_bytes(self, source, 1, 0, target), "has been deregistered");
    EXPECT_NCCL(outcome_of(self, Case{Kind::all_reduce, 1}));
    EXPECT_TRUE(same_bytes(target.read(), Bytes(100 + self.rank)));
  });
}

TEST_P(OneSided, AWaitEndsWhenItsPeerLeavesButKeepsTheLastSignal) {
  run_ranks(with({{"RISER_TIMEOUT", "0"}, {"NCCL_DEBUG", "none"}}), [](TestRank& self) {
    if (self.rank == 0) {
      EXPECT_NCCL(ncclSignal(1, 0, 0, 0, self.comm, self.stream));
    }
    if (self.rank != 1) return;
    EXPECT_NCCL(outcome_of(self, await_signals(self, 0)));
    expect_error(outcome_of(self, await_signals(self, 0)), ncclRemoteError, "rank 0 (process");
  });
}

TEST_P(OneSided, APutAfterAFailedWaitSendsNothing) {
  run_ranks(with({{"RISER_TIMEOUT", "0"}, {"NCCL_DEBUG", "none"}}), [](TestRank& self) {
    const PutTarget target(self, 100);
    const Buffer source(self, put_message(100, 0));
    if (self.rank == 2) {
      expect_error(outcome_of(self, await_signals(self, 1)), ncclRemoteError, "rank");
    } else if (self.rank == 1) {
      EXPECT_NCCL(ncclGroupStart());
      EXPECT_NCCL(await_signals(self, 0));
      EXPECT_NCCL(put_bytes(self, source, 100, self.size - 1, target));
      expect_error(outcome_of(self, ncclGroupEnd()), ncclRemoteError, "rank 0 (process");
    }
    EXPECT_TRUE(same_bytes(target.read(), Bytes(100)));
  });
}

TEST_P(OneSided, NothingWritesAWindowOnceItIsDeregisteredOrRevoked) {
  constexpr std::size_t kBytes = 300'000;
  for (const bool revokes : {false, true}) {
    const auto puts = shared_with_children<std::atomic<int>>();
    run_ranks(with({{"NCCL_DEBUG", "none"}}), [&](TestRank& self) {
      const PutTarget target(self, kBytes);
      if (self.rank == 0) {
        const std::array<Buffer, 2> sources{Buffer(self, put_message(kBytes, 0)),
                                            Buffer(self, put_message(kBytes, 1))};
        while (outcome_of(self, put_bytes(self, sources.at(*puts % 2), kBytes, 1, target)) ==
               ncclSuccess)
          ++*puts;
        *puts = -1;
      }
      if (self.rank != 1) return;
      EXPECT_TRUE(eventually([&] { return *puts > 0; }));
      EXPECT_NCCL(revokes ? ncclCommRevoke(self.comm, NCCL_REVOKE_DEFAULT)
                          : ncclCommWindowDeregister(self.comm, target.window));
      const Bytes before = target.read();
      EXPECT_TRUE(eventually([&] { return *puts < 0; }));
      EXPECT_TRUE(same_bytes(target.read(), before));
    });
  }
}

INSTANTIATE_TEST_SUITE_P(
    All, OneSided,
    testing::Values(Cluster{kHostRanks, 3, Spread::processes}, Cluster{"p2p", 3, Spread::processes},
                    Cluster{"no-p2p", 2, Spread::threads, {{"RISER_VGPU_ARCH", "gfx1201,gfx906"}}}),
    testing::PrintToStringParamName());

TEST(OneSidedWait, EndsAtTheTimeoutAndNamesThePeer) {
  const auto has_failed = shared_with_children<std::atomic<bool>>();
  run_ranks({kHostRanks, 2, Spread::threads, {{"RISER_TIMEOUT", "2"}, {"NCCL_DEBUG", "none"}}},
            [&](TestRank& self) {
              if (self.rank == 0) {
                expect_error(await_signals(self, 1), ncclRemoteError,
                             "waited 2 s (RISER_TIMEOUT) for rank 1");
                *has_failed = true;
              }
              EXPECT_TRUE(eventually([&] { return has_failed->load(); }));
            });
}

}  // namespace
}  // namespace riser::test
