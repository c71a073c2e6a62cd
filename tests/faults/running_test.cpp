// What goes wrong once the communicator runs.

#include <bit>
#include <riser/region.hpp>

#include "tests/faults/support.hpp"
#include "tests/support/errors.hpp"

namespace riser::test {
namespace {

using testing::ContainsRegex;

bool is_poisoned(const Buffer& buffer) {
  return std::ranges::all_of(buffer.read(), [](std::byte byte) { return byte == std::byte{0xff}; });
}

class Disagreement : public FaultTest {};

TEST_P(Disagreement, IsSpelledOutOnEveryRank) {
  struct Pair {
    Case usual;
    Case odd;
    const char* usual_text;
    const char* odd_text;
  };
  const auto from = [](int root) {
    return Case{.kind = Kind::broadcast, .count = 9, .root = root};
  };
  const std::array<Pair, 8> pairs{{
      {{Kind::all_reduce, 409'600}, {Kind::all_reduce, 409'598}, "count 409600", "count 409598"},
      {{Kind::all_reduce, 4}, {Kind::all_reduce, 409'600}, "count 4,", "count 409600"},
      {kAllReduce, {Kind::all_reduce, 0}, "count 1000", "count 0"},
      {kAllReduce, {Kind::all_reduce, 1000, ncclUint32}, " int32", "uint32"},
      {kAllReduce, {Kind::all_reduce, 1000, ncclInt32, ncclMax}, "sum", "max"},
      {kAllReduce, {Kind::gather, 1000}, "allreduce", "gather"},
      {from(0), from(2), "root 0", "root 2"},  // Two ranks only send.
      {from(2), from(0), "root 2", "root 0"},  // Nobody sends.
  }};
  run_ranks(cluster(3), [&](TestRank& world) {
    for (const Pair& pair : pairs) {
      SCOPED_TRACE(pair.odd_text);
      TestRank self = world;
      EXPECT_NCCL(ncclCommSplit(world.comm, 0, 0, &self.comm, nullptr));
      const CheckedCall call(self, self.rank == 2 ? pair.odd : pair.usual);
      const ncclResult_t outcome = outcome_of(self, call.start());
      if (pair.usual.kind == Kind::all_reduce && self.rank != 2) {
        EXPECT_EQ(outcome, ncclInvalidUsage) << "it depends on the odd rank";
      }
      expect_prompt(eventual_error_of(self.comm), ncclInvalidUsage,
                    AllOf(ContainsRegex(std::string("rank [01] is in [^)]*") + pair.usual_text),
                          ContainsRegex(std::string("rank 2 is in [^)]*") + pair.odd_text),
                          HasSubstr("call 1")));
      EXPECT_EQ(call.start(), ncclInvalidUsage) << "later calls must fail too";
      EXPECT_NCCL(ncclCommDestroy(self.comm));
    }
  });
}

TEST_P(Disagreement, BetweenTwoRanksIsTheCauseThatAThirdReports) {
  run_ranks(cluster(3), [](TestRank& self) {
    const Buffer buffer(self, Bytes(400));
    const auto text = AllOf(HasSubstr("send(count 100, int32) to rank 1"),
                            HasSubstr("recv(count 99, int32) from rank 0"));
    if (self.rank == 2) return expect_prompt(receive_from(self, 1), ncclRemoteError, text);
    if (self.rank == 0) ncclSend(buffer.data(), 100, ncclInt32, 1, self.comm, self.stream);
    if (self.rank == 1) ncclRecv(buffer.data(), 99, ncclInt32, 0, self.comm, self.stream);
    expect_prompt(eventual_error_of(self.comm), ncclInvalidUsage, text);
  });
}

RISER_ON_HOST_AND_CARDS(Disagreement);

class Killing : public FaultTest {};

TEST_P(Killing, IsNamedByEverySurvivorThoughItsChildLives) {
  for (const int victim : {0, 2}) {
    const Rendezvous all_ready;
    const auto finished = shared_with_children<std::atomic<int>>();
    run_ranks(cluster(4), [&](TestRank& self) {
      const Buffer buffer(self, Bytes(400'000));
      all_ready.pass(self.size);
      if (self.rank == victim) {
        if (fork() == 0) _exit(eventually([&] { return *finished == 3; }) ? 0 : 1);
        return end_by(SIGKILL);
      }
      const ncclResult_t started = ncclAllReduce(buffer.data(), buffer.data(), 100'000, ncclFloat,
                                                 ncclSum, self.comm, self.stream);
      const double start = now_seconds();
      expect_prompt(
          outcome_of(self, started), ncclRemoteError,
          ContainsRegex(rank_name(victim) + ".process [0-9]+. (has exited or )?was killed"));
      EXPECT_LT(now_seconds() - start, 30);
      EXPECT_TRUE(!self.on_card || started != ncclSuccess || is_poisoned(buffer));
      ++*finished;
    });
  }
}

TEST_P(Killing, ReachesIdleRanksTheLogAndANullCommunicator) {
  if (!kernel_keeps_exit_status()) GTEST_SKIP() << "needs Linux 6.15";
  const Rendezvous all_ready;
  run_ranks(cluster(3, {{"NCCL_DEBUG", "warn"}}), [&](TestRank& self) {
    const std::string cause = "was killed by signal 15";
    if (self.rank == 1) {
      all_ready.await(2);
      return end_by(SIGTERM);
    }
    const std::string log = stderr_of([&] {
      all_ready.arrive();
      EXPECT_TRUE(eventually([&] { return last_error().ends_with(cause); }));
    });
    EXPECT_THAT(log, AllOf(HasSubstr("rank 1 "), HasSubstr(cause)));
    expect_prompt(state_of(self.comm), ncclRemoteError, HasSubstr(cause));
  });
}

TEST_P(Killing, LetsTheSurvivorsShrinkAndGoOn) {
  for (const int blocking : {1, 0}) {
    const Rendezvous all_ready;
    int victim = blocking;  // Rank 0 is also the relay of the bootstrap.
    EXPECT_TRUE(unjoined_ranks_pass(cluster(3), [&](TestRank& self, const ncclUniqueId& id) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = blocking;
      ncclCommInitRankConfig(&self.comm, self.size, id, self.rank, &config);
      check(self, kAllReduce);
      const CheckedCall stuck(self, kAllReduce);
      all_ready.pass(self.size);
      if (self.rank == victim) return end_by(SIGKILL);
      static_cast<void>(stuck.start());  // On a card, the shrink ends it.
      ncclComm_t child = nullptr;
      EXPECT_EQ(ncclCommShrink(self.comm, &victim, 1, &child, nullptr, NCCL_SHRINK_ABORT),
                blocking ? ncclSuccess : ncclInProgress);
      EXPECT_TRUE(blocking || eventually([&] { return state_of(self.comm) == ncclSuccess; }));
      EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, child)));
      self.size = 2;
      self.rank -= self.rank > victim ? 1 : 0;
      check(self, kAllReduce);
    }));
  }
}

TEST_P(Killing, InASplitLeavesNobodyWaitingInIt) {
  const auto process = shared_with_children<std::atomic<int>>();
  run_ranks(cluster(3), [&](TestRank& self) {
    int victim = 2;
    if (self.rank == victim) {
      excuse_this_child();
      *process = getpid();
    }
    // Rank 0 still gets the victim's colour, and can pass it on to rank 1 alone.
    if (self.rank == 0) {
      ASSERT_TRUE(eventually([&] { return *process != 0; }));
      std::this_thread::sleep_for(300ms);
      kill(*process, SIGKILL);
      std::this_thread::sleep_for(3ms);
    }
    ncclComm_t child = nullptr;
    const ncclResult_t result = ncclCommSplit(self.comm, self.rank / 2, 0, &child, nullptr);
    if (result != ncclSuccess)
      expect_prompt(result, ncclRemoteError, ContainsRegex("rank 2 .process [0-9]+. .*killed"));
    EXPECT_NCCL(ncclCommDestroy(child));
    EXPECT_NCCL(ncclCommShrink(self.comm, &victim, 1, &child, nullptr, NCCL_SHRINK_ABORT));
    EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, child)));
    self.size = 2;
    check(self, kAllReduce);
  });
}

TEST_P(Killing, StopsARegion) {
  if (!kernel_keeps_exit_status()) GTEST_SKIP() << "needs Linux 6.15";
  const Rendezvous all_ready;
  EXPECT_TRUE(unjoined_ranks_pass(cluster(2), [&](TestRank& self, const ncclUniqueId& id) {
    Communicator communicator(std::bit_cast<UniqueId>(id), self.rank, self.size,
                              self.on_card ? Device::card(self.rank) : Device::host());
    Region region(communicator, {.bytes = 1 << 20});
    all_ready.pass(2);
    if (self.rank == 1) return end_by(SIGKILL);
    EXPECT_THAT([&] { region.barrier(); }, FailsWith(ErrorCode::remote, "was killed by signal 9"));
  }));
}

RISER_ON_HOST_AND_CARDS(Killing);

class Leaving : public FaultTest {};

TEST_P(Leaving, FailsOnlyTheCallsThatNeedTheRank) {
  const std::map<std::string, std::function<void(TestRank&)>> ways{
      {"has left", [](TestRank& self) { ncclCommDestroy(self.comm); }},
      {"aborted", [](TestRank& self) { ncclCommAbort(self.comm); }},
      {"has exited", [](TestRank&) { std::exit(0); }},  // NOLINT(concurrency-mt-unsafe)
      {"exited", [](TestRank&) { _exit(3); }},
  };
  for (const auto& way : ways) {
    const Rendezvous leaving;
    run_ranks(cluster(3), [&](TestRank& self) {
      check(self, kAllReduce);
      if (self.rank == 2) {
        excuse_this_child();
        leaving.arrive();
        way.second(self);
        _exit(0);
      }
      leaving.await();
      std::this_thread::sleep_for(500ms);  // Saving a checkpoint.
      const Buffer buffer(self, kWord);
      if (self.rank == 1) {
        EXPECT_NCCL(
            outcome_of(self, ncclSend(buffer.data(), 1, ncclInt32, 0, self.comm, self.stream)));
        expect_prompt(receive_from(self, 2), ncclRemoteError,
                      HasSubstr("rank 1 cannot complete recv"));
      } else {
        EXPECT_NCCL(receive_from(self, 1));
        EXPECT_EQ(receive_from(self, 1), ncclRemoteError);
      }
      EXPECT_THAT(last_error(), ContainsRegex("rank 2 .process [0-9]+. (has )?" + way.first));
    });
  }
}

TEST_P(Leaving, EndsTheWaitsOfARegionThatNeedTheRank) {
  using Way = std::function<void(Communicator&, std::optional<Region>&)>;
  const std::map<std::string, Way> ways{
      {"has destroyed the region", [](auto&, auto& region) { region.reset(); }},
      {"aborted", [](auto& communicator, auto&) { communicator.abort(); }},
      {"has exited", [](auto&, auto&) { _exit(0); }}};
  for (const auto& [text, leave] : ways) {
    const Rendezvous failed;
    EXPECT_TRUE(unjoined_ranks_pass(cluster(3), [&](TestRank& self, const ncclUniqueId& id) {
      Communicator communicator(std::bit_cast<UniqueId>(id), self.rank, self.size,
                                self.on_card ? Device::card(self.rank) : Device::host());
      std::optional<Region> region(std::in_place, communicator, RegionOptions{.bytes = 1 << 20});
      region->barrier();
      if (self.rank == 2) leave(communicator, region);
      // Rank 1 is only late, and must not hide that.
      if (self.rank != 0) failed.await(self.rank);
      if (self.rank == 2) return;
      EXPECT_THAT([&] { region->barrier(); },
                  testing::ThrowsMessage<Error>(ContainsRegex("^rank 2 .process [0-9]+. " + text)));
      failed.arrive();
    }));
  }
}

RISER_ON_HOST_AND_CARDS(Leaving);

/// `body` runs on all but the last rank, and its warnings come back.
class Stalling : public FaultTest {
 protected:
  static void run(int ranks, const std::function<void()>& culprit,
                  const std::function<ncclResult_t(TestRank&)>& body, const std::string& cause) {
    const Rendezvous started;
    const Rendezvous ready;
    const Cluster all = cluster(ranks, {{"RISER_TIMEOUT", "6"}, {"NCCL_DEBUG", "warn"}});
    EXPECT_TRUE(unjoined_ranks_pass(all, [&](TestRank& self, const ncclUniqueId& id) {
      started.pass(ranks);
      EXPECT_NCCL(ncclCommInitRank(&self.comm, ranks, id, self.rank));
      check(self, {Kind::broadcast, 5});
      ready.pass(ranks);
      if (culprit && self.rank == ranks - 1) return culprit();
      ncclResult_t result = ncclSuccess;
      const std::string log = stderr_of([&] { result = body(self); });
      EXPECT_EQ(result, ncclRemoteError) << log;
      EXPECT_THAT(last_error(),
                  AllOf(HasSubstr("waited 6 s (RISER_TIMEOUT)"), ContainsRegex(cause)));
      EXPECT_THAT(log, HasSubstr("is still waiting"));
    }));
  }
};

TEST_P(Stalling, NamesAFrozenRankAndItsLastCall) {
  run(
      3, [] { end_by(SIGSTOP); }, [](TestRank& self) { return outcome_of(self, kAllReduce); },
      "rank 2 .process [0-9]+. has been frozen for [0-9]+ s, and its last call was broadcast.count "
      "5");
}

TEST_P(Stalling, FollowsAChainToTheRankThatNeverCalls) {
  run(
      3, sleep_for_ever, [](TestRank& self) { return receive_from(self, self.rank + 1); },
      "rank 2 .process [0-9]+. has not made the call, and its last call was broadcast");
}

TEST_P(Stalling, SpellsOutADeadlock) {
  run(
      2, nullptr, [](TestRank& self) { return receive_from(self, 1 - self.rank); },
      "deadlocked: rank [01] waits in recv.* for rank [01]; rank [01] waits in recv");
}

TEST_P(Stalling, IsWaitedOutAtAlmostNoCost) {
  run_ranks(cluster(2), [](TestRank& self) {
    check(self, kAllReduce);
    if (self.on_card) {
      EXPECT_HIP(hipDeviceSynchronize()) << "no kernel stays on the card";
    }
    const CheckedCall call(self, kAllReduce);
    const double cpu = cpu_seconds();
    const double start = now_seconds();
    // A virtual card's waiting kernel runs on this process's cores, so there both ranks idle.
    if (self.rank == 1 || self.on_card) std::this_thread::sleep_for(2s);
    if (!self.on_card) {
      EXPECT_NCCL(call.start());
    }
    EXPECT_LT(cpu_seconds() - cpu, 0.05 * std::max(2.0, now_seconds() - start));
  });
}

RISER_ON_HOST_AND_CARDS(Stalling);

TEST(StallingInARegion, SleepsAndWarns) {
  const Cluster cluster{kHostRanks, 2, Spread::processes, {{"RISER_TIMEOUT", "6"}}};
  const Rendezvous started;
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    started.pass(2);
    Communicator communicator(std::bit_cast<UniqueId>(id), self.rank, self.size, Device::host());
    Region region(communicator, {.bytes = 8});
    const double cpu = cpu_seconds();
    if (self.rank == 1) std::this_thread::sleep_for(3s);
    const std::string log = stderr_of([&] { region.barrier(); });
    EXPECT_LT(cpu_seconds() - cpu, 0.3);
    if (self.rank == 0) {
      EXPECT_THAT(log, ContainsRegex("still waiting .* in a region, for rank 1 at a barrier"));
    }
  }));
}

std::size_t vram_in_use() {
  std::size_t free = 0;
  std::size_t total = 0;
  EXPECT_HIP(hipMemGetInfo(&free, &total));
  return total - free;
}

TEST(Aborting, WithAGraphAliveMakesReplaysPoisonAndFreesAfterIt) {
  const Rendezvous all_ready;
  run_ranks({"no-p2p", 2, Spread::processes, {{"RISER_TIMEOUT", "0"}, {"NCCL_DEBUG", "none"}}},
            [&](TestRank& self) {
              all_ready.pass(2);
              if (self.rank == 1) sleep_for_ever();
              {
                const Buffer input(self, Bytes(4000));
                const Buffer output(self, Bytes(4000));
                const hip::GraphExec graph = capture(self.stream, [&] {
                  EXPECT_NCCL(ncclAllReduce(input.data(), output.data(), 1000, ncclFloat, ncclSum,
                                            self.comm, self.stream));
                });
                EXPECT_HIP(hipGraphLaunch(graph, self.stream));
                on_threads(
                    1, [&](int) { EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, nullptr))); });
                for (int replay = 0; replay < 2; ++replay) {
                  EXPECT_HIP(hipStreamSynchronize(self.stream));
                  EXPECT_TRUE(is_poisoned(output));
                  EXPECT_HIP(hipMemset(output.data(), 0, 4000));
                  EXPECT_HIP(hipGraphLaunch(graph, self.stream));
                }
                EXPECT_HIP(hipStreamSynchronize(self.stream));
                EXPECT_HIP(hipGraphExecDestroy(graph));
              }
              EXPECT_TRUE(eventually([] { return vram_in_use() == 0 && !holds_a_table(); }));
            });
}

TEST(Aborting, EndsAFinalisationThatWaitsForAKernel) {
  const Rendezvous all_ready;
  run_ranks({"p2p", 2, Spread::processes, {{"RISER_TIMEOUT", "0"}, {"NCCL_DEBUG", "none"}}},
            [&](TestRank& self) {
              all_ready.pass(2);
              if (self.rank == 1) sleep_for_ever();
              const CheckedCall call(self, kAllReduce);
              EXPECT_NCCL(call.start());
              ncclComm_t comm = std::exchange(self.comm, nullptr);
              const std::jthread aborter([&] {
                EXPECT_TRUE(eventually([&] { return state_of(comm) == ncclInProgress; }));
                EXPECT_NCCL(ncclCommAbort(comm));
              });
              expect_prompt(ncclCommFinalize(comm), ncclInvalidUsage, HasSubstr("aborted"));
            });
}

}  // namespace
}  // namespace riser::test
