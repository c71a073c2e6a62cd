// Allreduces by copy engines. The counters tell which way a payload went.
#include <gmock/gmock.h>

#include <thread>

#include "riser/vgpu.hpp"
#include "tests/faults/support.hpp"

namespace riser::test {
namespace {

constexpr const char* kSetting = "RISER_COPY_ENGINE_FROM";

Cluster copying(Cluster cluster, const char* from = "1") {
  cluster.extra.try_emplace(kSetting, from);
  cluster.extra.try_emplace("NCCL_DEBUG", "none");
  return cluster;
}

/// What has crossed a card's link.
struct Moved {
  std::uint64_t copied_up = 0;
  std::uint64_t copied_down = 0;
  std::uint64_t payload_by_kernels = 0;

  static Moved so_far(const TestRank& self) {
    const RiserVgpuTraffic copied = riser_vgpu_copied(self.rank);
    Moved moved{copied.payload_written, copied.payload_read};
    for (int home = kHost; home < self.size; ++home) {
      const RiserVgpuTraffic traffic = riser_vgpu_traffic(self.rank, home);
      if (home != self.rank)
        moved.payload_by_kernels += traffic.payload_written + traffic.payload_read;
    }
    return moved;
  }

  static Moved by(const TestRank& self, const std::function<void()>& work) {
    const Moved before = so_far(self);
    work();
    const Moved after = so_far(self);
    return {after.copied_up - before.copied_up, after.copied_down - before.copied_down,
            after.payload_by_kernels - before.payload_by_kernels};
  }
};

/// The LL protocol is off, since kernels could carry a payload in it uncounted.
Cluster counted(Cluster cluster, const char* from = "1") {
  cluster.extra["NCCL_PROTO"] = "Simple";
  return copying(cluster, from);
}

void expect_only_copies(const TestRank& self, const std::vector<Case>& cases) {
  const Moved moved = Moved::by(self, [&] { check_together(self, cases, false); });
  EXPECT_GT(moved.copied_down, 0);
  EXPECT_EQ(moved.payload_by_kernels, 0);
}

void expect_no_copies(const TestRank& self, const std::function<void()>& work) {
  const Moved moved = Moved::by(self, work);
  EXPECT_EQ(moved.copied_up + moved.copied_down, 0);
  EXPECT_GT(moved.payload_by_kernels, 0);
}

std::vector<Case> random_all_reduces(std::uint64_t seed, int count, int ranks) {
  std::vector<Case> cases = random_cases(seed, count, ranks, 6000);
  for (Case& spec : cases) spec.kind = Kind::all_reduce;
  return cases;
}

class CopyEngines : public testing::TestWithParam<Cluster> {};

TEST_P(CopyEngines, CarryTheWholePayloadAndGiveRightResults) {
  const std::uint64_t seed = seed_of_this_test();
  run_ranks(counted(GetParam()), [&](TestRank& self) {
    // Each slice is a whole number of cache lines.
    const std::uint64_t bytes = std::uint64_t{4096} * self.size;
    const Moved moved = Moved::by(self, [&] { check(self, {Kind::all_reduce, bytes / 4}); });
    EXPECT_EQ(moved.copied_up, bytes);
    EXPECT_EQ(moved.copied_down, 2 * bytes * (self.size - 1) / self.size);
    EXPECT_EQ(moved.payload_by_kernels, 0);

    expect_only_copies(self, random_all_reduces(seed, 24 / self.size, self.size));
    std::vector<Case> mixed = random_cases(seed, 24 / self.size, self.size, 3000);
    for (std::size_t i = 0; i < mixed.size(); i += 2) mixed[i].kind = Kind::all_reduce;
    check_together(self, mixed, false);
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, CopyEngines,
    testing::Values(
        Cluster{"no-p2p", 2, Spread::threads, {{"GPU_MAX_HW_QUEUES", "1"}}},
        Cluster{"no-p2p", 2, Spread::processes, {{"RISER_VGPU_ARCH", "gfx1201"}}},
        Cluster{"p2p", 3, Spread::processes, {{"GPU_MAX_HW_QUEUES", "1"}, {"RISER_VGPU_ABI", "5"}}},
        Cluster{"mixed", 4}, Cluster{"no-p2p", 8}),
    testing::PrintToStringParamName());

TEST(CopyEngine, TakesEveryTypeAndOperation) {
  std::vector<Case> cases;
  for (int type = 0; type < ncclNumTypes; ++type) {
    const auto add = [&](int op, Scalar scalar) {
      const std::uint64_t seed = cases.size();
      cases.push_back({Kind::all_reduce, 131, static_cast<ncclDataType_t>(type),
                       static_cast<ncclRedOp_t>(op), 0, seed % 2 == 0, seed % 3 == 0, seed,
                       scalar});
    };
    for (int op = 0; op < ncclNumOps; ++op) add(op, Scalar::none);
    add(ncclSum, type % 2 == 0 ? Scalar::host : Scalar::device);
  }
  for (const int ranks : {2, 3})
    run_ranks(counted({"no-p2p", ranks}), [&](TestRank& self) { expect_only_copies(self, cases); });
}

TEST(CopyEngine, FillsItsStagingRoundAfterRound) {
  constexpr std::size_t kOverFourFullRounds = (33 << 20) / 8 + 1;
  run_ranks(counted({"no-p2p", 2, Spread::processes}), [](TestRank& self) {
    expect_only_copies(self, {{Kind::all_reduce, kOverFourFullRounds, ncclInt64}});
  });
}

TEST(CopyEngine, IsOffByDefault) {
  run_ranks({"no-p2p", 2}, [](TestRank& self) {
    expect_no_copies(self, [&] { check(self, {Kind::all_reduce, 1 << 18}); });
  });
}

TEST(CopyEngine, LeavesOtherCallsToTheKernel) {
  run_ranks(counted({"no-p2p", 2, Spread::processes}, "4K"), [](TestRank& self) {
    const Case large{Kind::all_reduce, 1024};
    expect_only_copies(self, {large});
    expect_no_copies(self, [&] {
      check(self, {Kind::all_reduce, 1023});
      check(self, {Kind::all_reduce_with_bias, 1024});
      check(self, {Kind::all_gather, 1024});
      check_together(self, {large, large}, true);
      const CheckedCall call(self, large);
      EXPECT_HIP(
          hipGraphLaunch(capture(self.stream, [&] { EXPECT_NCCL(call.start()); }), self.stream));
      EXPECT_NCCL(self.finish());
      call.verify();
    });
  });
}

TEST(CopyEngine, GivesWayWhileOneRankCaptures) {
  const Cluster cluster{"no-p2p",
                        3,
                        Spread::processes,
                        {{"GPU_MAX_HW_QUEUES", "1"}, {"NCCL_GRAPH_MIXING_SUPPORT", "1"}}};
  run_ranks(counted(cluster), [](TestRank& self) {
    for (int captor = 0; captor < self.size; ++captor) {
      const CheckedCall call(self, {.kind = Kind::all_reduce, .count = 3000, .in_place = true});
      const auto start = [&] { EXPECT_NCCL(call.start()); };
      if (self.rank == captor) {
        EXPECT_HIP(hipGraphLaunch(capture(self.stream, start), self.stream));
      } else {
        start();
      }
      const CheckedCall next(self, {.kind = Kind::all_reduce, .count = 3000, .seed = 1});
      EXPECT_NCCL(outcome_of(self, next.start()));
      call.verify();
      next.verify();
    }
    expect_only_copies(self, {{Kind::all_reduce, 3000}});
  });
}

TEST(CopyEngine, GivesWayToAnInputInHostMemory) {
  run_ranks(copying({"no-p2p", 2}), [](TestRank& self) {
    const std::vector<int> values(1000, self.rank + 1);
    int* output = to_card(values);
    void* input = output;
    if (self.rank == 0) {
      EXPECT_HIP(hipHostMalloc(&input, 4000, hip::kHostMallocMapped | hip::kHostMallocCoherent));
      std::ranges::copy(values, static_cast<int*>(input));
    }
    const Moved moved = Moved::by(self, [&] {
      EXPECT_NCCL(outcome_of(
          self, ncclAllReduce(input, output, 1000, ncclInt32, ncclSum, self.comm, self.stream)));
    });
    EXPECT_EQ(from_card(output, 1000), std::vector(1000, 3));
    EXPECT_EQ(moved.copied_up, self.rank == 0 ? 0 : 4000);
  });
}

TEST(CopyEngine, ServesOneThreadThatDrivesAllCardsOnOneQueueEach) {
  const Cluster cluster = counted({"no-p2p", 3, Spread::threads, {{"GPU_MAX_HW_QUEUES", "1"}}});
  in_child(cluster.environment(), [&] {
    const std::vector communicators{init_all(cluster), init_all(cluster)};
    const TestRank& first = communicators[0][0];
    const Case spec{.kind = Kind::all_reduce, .count = 3001, .in_place = true};
    const Moved moved = Moved::by(first, [&] { check_from_one_thread(communicators, {spec}); });
    EXPECT_EQ(moved.copied_up, 4 * spec.count);
    EXPECT_EQ(moved.payload_by_kernels, 0);
    expect_no_copies(first, [&] { check_from_one_thread(communicators, {spec, spec}); });
  });
}

TEST(CopyEngine, FollowsItsStreamAndEarlierCalls) {
  run_ranks(copying({"no-p2p", 2, Spread::processes}), [](TestRank& self) {
    constexpr std::size_t kCount = 1000;
    const int* start = to_card(std::vector<int>(kCount, self.rank + 1));
    int* sums = to_card(std::vector<int>(kCount, 0));
    int* result = to_card(std::vector<int>(kCount, 0));
    hipStream_t other = new_stream();
    Gate gate(self.stream);
    EXPECT_HIP(hipMemcpyAsync(sums, start, 4 * kCount, hip::Copy::inferred, self.stream));
    for (hipStream_t stream : {self.stream, other})
      EXPECT_NCCL(ncclAllReduce(sums, sums, kCount, ncclInt32, ncclSum, self.comm, stream));
    EXPECT_HIP(hipMemcpyAsync(result, sums, 4 * kCount, hip::Copy::inferred, other));
    std::this_thread::sleep_for(20ms);
    gate.open();
    EXPECT_HIP(hipStreamSynchronize(other));
    EXPECT_EQ(from_card(result, kCount), std::vector(kCount, 6));
  });
}

TEST(CopyEngine, MustBeSetAlikeOnAllRanks) {
  const Cluster cluster{"no-p2p", 2, Spread::processes, {{"NCCL_DEBUG", "none"}}};
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [](TestRank& self, const ncclUniqueId& id) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): each rank is a process of its own.
    if (self.rank == 1) setenv(kSetting, "1M", 1);
    expect_error(ncclCommInitRank(&self.comm, 2, id, self.rank), ncclInvalidUsage, kSetting);
  }));
}

/// An allreduce in place, of bytes that each hold `value`.
class ByteSum {
 public:
  ByteSum(const TestRank& self, std::size_t count, std::uint8_t value = 1)
      : self_(self), count_(count), buffer_(self, Bytes(count, std::byte{value})) {}

  [[nodiscard]] ncclResult_t start() const {
    return ncclAllReduce(buffer_.data(), buffer_.data(), count_, ncclUint8, ncclSum, self_.comm,
                         self_.stream);
  }
  [[nodiscard]] bool holds(std::uint8_t value) const {
    return buffer_.read() == Bytes(count_, std::byte{value});
  }
  [[nodiscard]] bool is_poisoned() const { return holds(0xff); }

 private:
  TestRank self_;
  std::size_t count_;
  Buffer buffer_;
};

TEST(CopyEngineFaults, DifferingCallsAreSpelledOut) {
  for (const std::size_t odd : {4095, 9000}) {  // By the kernel, and by copies too.
    run_ranks(copying({"no-p2p", 2}, "4K"), [&](TestRank& self) {
      const ByteSum sum(self, self.rank == 0 ? 5000 : odd);
      expect_prompt(outcome_of(self, sum.start()), ncclInvalidUsage,
                    AllOf(HasSubstr("rank 0 is in allreduce(count 5000,"),
                          HasSubstr("rank 1 is in allreduce(count " + std::to_string(odd))));
      EXPECT_TRUE(sum.is_poisoned());
    });
  }
}

TEST(CopyEngineFaults, AWaitEndsAtItsDeadlineAndNamesThePeer) {
  const Cluster cluster = copying({"no-p2p", 3, Spread::threads, {{"RISER_TIMEOUT", "2"}}});
  in_child(cluster.environment(), [&] {
    const auto ranks = init_all(cluster);
    const ByteSum sum(ranks.back(), 5000);
    EXPECT_EQ(outcome_of(ranks.back(), sum.start()), ncclRemoteError);
    EXPECT_THAT(last_error(), AllOf(HasSubstr("rank 2 waited 2 s (RISER_TIMEOUT) in allreduce"),
                                    HasSubstr(": rank 0 (process")));
    EXPECT_TRUE(sum.is_poisoned());
  });
}

/// A stream on the hardware queue of the current card's downloads, and on no other that a call
/// uses. Virtual cards give each new stream their least used queue, so it is always the same one.
hipStream_t beside_the_downloads() {
  constexpr int kPlace = 3;
  for (int place = 1; place < kPlace; ++place) new_stream();
  return new_stream();
}

TEST(CopyEngineFaults, ARankThatIsKilledInMidCallIsNamed) {
  run_ranks(copying({"no-p2p", 3, Spread::processes}), [](TestRank& self) {
    const ByteSum sum(self, 30'000);
    if (self.rank == 1) {
      const Gate downloads(beside_the_downloads());
      const Moved before = Moved::so_far(self);
      EXPECT_NCCL(sum.start());
      ASSERT_TRUE(eventually([&] { return Moved::so_far(self).copied_up != before.copied_up; }));
      end_by(SIGKILL);
    }
    expect_prompt(outcome_of(self, sum.start()), ncclRemoteError,
                  AllOf(HasSubstr(rank_name(1)), HasSubstr("was killed")));
    EXPECT_TRUE(sum.is_poisoned());
  });
}

TEST(CopyEngineFaults, AStalledCopyEndsAtTheDeadlineOrByAnAbort) {
  for (const bool aborts : {false, true}) {
    const Environment limit{{"RISER_TIMEOUT", aborts ? "0" : "6"}};
    run_ranks(copying({"no-p2p", 2, Spread::processes, limit}), [&](TestRank& self) {
      const ByteSum sum(self, 30'000);
      if (self.rank == 0) {
        expect_prompt(outcome_of(self, sum.start()), ncclRemoteError,
                      HasSubstr(aborts ? "aborted" : "rank 1: a copy engine has stalled"));
        EXPECT_TRUE(sum.is_poisoned());
        return;
      }
      Gate downloads(beside_the_downloads());
      EXPECT_NCCL(sum.start());
      if (aborts) {
        std::this_thread::sleep_for(200ms);
        EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, nullptr)));
        EXPECT_HIP(hipStreamSynchronize(self.stream));
      } else {
        expect_prompt(self.finish(), ncclUnhandledCudaError,
                      HasSubstr("a copy engine has stalled"));
      }
      downloads.open();
      EXPECT_TRUE(sum.is_poisoned());
    });
  }
}

TEST(CopyEngineFaults, AtStartUpLeaveTheCallsToKernelsAndSayWhy) {
  const std::vector<std::pair<Cluster, std::string>> cases{
      {{"corrupt-copies", 2}, "data arrived stale or corrupt"},
      {{"stalling-copies", 2, Spread::processes, {{"RISER_TIMEOUT", "6"}}}, "did not end in 3 s"},
      {{"no-p2p", 2, Spread::processes, {{"RISER_VGPU_VRAM_MIB", "24"}}}, "out of memory"}};
  for (auto [cluster, cause] : cases) {
    cluster.spread = Spread::processes;
    cluster.extra["NCCL_DEBUG"] = "warn";
    EXPECT_TRUE(unjoined_ranks_pass(counted(cluster), [&](TestRank& self, const ncclUniqueId& id) {
      const std::string log =
          stderr_of([&] { EXPECT_NCCL(ncclCommInitRank(&self.comm, 2, id, self.rank)); });
      if (self.rank == 0) {
        EXPECT_THAT(log, AllOf(HasSubstr("falls back from copy engines"), HasSubstr(cause)));
      }
      EXPECT_HIP(hipDeviceSynchronize());
      expect_no_copies(self, [&] { check(self, {Kind::all_reduce, 3000}); });
    }));
  }
}

/// Rank 0 aborts at the last barrier. The copies of its next call still run, and overwrite what
/// rank 1 has yet to fetch. Says whether rank 1 got the wrong sum, and not a poisoned one.
bool abort_ahead_of_a_peer(const char* omitted) {
  const Cluster cluster = copying(
      {"no-p2p", 2, Spread::processes, {{"RISER_TIMEOUT", "0"}, {"RISER_VGPU_OMIT", omitted}}});
  constexpr std::size_t kOneChunk = 100;
  const Rendezvous overwritten;
  const auto is_wrong = shared_with_children<std::atomic<bool>>();
  run_ranks(cluster, [&](TestRank& self) {
    const ByteSum sum(self, kOneChunk, 1);
    if (self.rank == 1) {
      Gate downloads(beside_the_downloads());
      EXPECT_NCCL(sum.start());
      overwritten.await();
      downloads.open();
      EXPECT_HIP(hipStreamSynchronize(self.stream));
      *is_wrong = sum.holds(51);
      EXPECT_TRUE(*is_wrong || sum.is_poisoned());
    } else {
      const ByteSum next(self, kOneChunk, 50);
      const RiserVgpuTraffic before = riser_vgpu_copied(0);
      EXPECT_NCCL(sum.start());
      EXPECT_NCCL(next.start());
      // The flags behind the first call's two copies.
      ASSERT_TRUE(eventually(
          [&] { return riser_vgpu_copied(0).flags_written == before.flags_written + 16; }));
      EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, nullptr)));
      EXPECT_HIP(hipStreamSynchronize(self.stream));
      EXPECT_TRUE(sum.is_poisoned() && next.is_poisoned());
      ASSERT_TRUE(eventually([&] {
        return riser_vgpu_copied(0).payload_written == before.payload_written + 2 * kOneChunk;
      }));
      overwritten.arrive();
    }
    ncclCommAbort(std::exchange(self.comm, nullptr));
  });
  return *is_wrong;
}

/// Rank 1's watchdog may end the call before the wrong sum is made, so one run proves little.
TEST(CopyEngineFaults, AnAbortEndsItsCallsAndLeavesNoPeerAWrongSum) {
  const auto ever_gives_a_wrong_sum = [](const char* omitted, int runs) {
    for (int run = 0; run < runs; ++run) {
      if (abort_ahead_of_a_peer(omitted)) return true;
    }
    return false;
  };
  EXPECT_FALSE(ever_gives_a_wrong_sum("", 5));
  EXPECT_TRUE(ever_gives_a_wrong_sum("guard@withdraw", 50));
}

}  // namespace
}  // namespace riser::test
