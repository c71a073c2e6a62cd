// Waits under default settings: each lasts as long as a live rank takes, and no longer.
#include "tests/faults/support.hpp"

namespace riser::test {
namespace {

using testing::ContainsRegex;

/// Blank counts as unset.
const Environment kDefaults{{"RISER_TIMEOUT", ""}, {"NCCL_DEBUG", "none"}};

/// Several communicators of the same ranks, on one stream.
class Communicators {
 public:
  Communicators(const TestRank& self, int count) {
    for (int i = 0; i < count; ++i) {
      TestRank& rank = ranks_.emplace_back(self);
      EXPECT_NCCL(ncclCommSplit(self.comm, 0, self.rank, &rank.comm, nullptr));
      calls_.push_back(std::make_unique<CheckedCall>(rank, kSmallAllReduce));
    }
  }
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  ~Communicators() {
    for (const TestRank& rank : ranks_) EXPECT_NCCL(ncclCommDestroy(rank.comm));
  }

  void start(int index) const { EXPECT_NCCL(calls_[index]->start()); }

  /// Of the calls that fail. The others must be right.
  [[nodiscard]] std::vector<std::string> errors() const {
    std::vector<std::string> errors;
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      if (ranks_[i].finish() == ncclSuccess) {
        calls_[i]->verify();
      } else {
        errors.emplace_back(ncclGetLastError(ranks_[i].comm));
      }
    }
    return errors;
  }

 private:
  std::vector<TestRank> ranks_;
  std::vector<std::unique_ptr<CheckedCall>> calls_;
};

/// The first rank to fail frees its stream, which may let all of another rank's calls complete.
void expect_deadlock(const Cluster& cluster, int count,
                     const std::function<void(const Communicators&, int rank)>& start) {
  const auto failed_calls = shared_with_children<std::atomic<std::size_t>>();
  run_ranks(cluster, [&](TestRank& self) {
    const Communicators communicators(self, count);
    start(communicators, self.rank);
    const std::vector<std::string> errors = communicators.errors();
    EXPECT_THAT(errors,
                testing::Each(ContainsRegex("deadlocked: .* has queued its next call behind")));
    *failed_calls += errors.size();
  });
  EXPECT_GT(*failed_calls, 0);
}

void start_in_opposite_orders(const Communicators& two, int rank) {
  two.start(rank);
  two.start(1 - rank);
}

class Deadlock : public FaultTest {};

TEST_P(Deadlock, InOneCommunicatorFailsAndIsSpelledOut) {
  run_ranks(cluster(3, kDefaults), [](TestRank& self) {
    expect_prompt(receive_from(self, (self.rank + 1) % self.size), ncclRemoteError,
                  ContainsRegex("deadlocked: rank . waits in recv.* for rank .; rank . waits in"));
  });
}

RISER_ON_HOST_AND_CARDS(Deadlock);

TEST(DeadlockOnCards, OfCommunicatorsInOppositeOrdersFails) {
  expect_deadlock({"no-p2p", 2, Spread::processes, kDefaults}, 2, start_in_opposite_orders);
}

TEST(DeadlockSweep, OfMoreSequencesThanAKernelRunsSideBySideFails) {
  constexpr int kCount = 60;
  expect_deadlock({"no-p2p", 2, Spread::processes, kDefaults}, kCount,
                  [](const Communicators& many, int rank) {
                    // 28 pairs share a workgroup each, in an order that matches rank 1's only one
                    // time in two.
                    if (rank == 0) ncclGroupStart();
                    for (int i = 0; i < kCount; ++i) many.start(i);
                    if (rank == 0) {
                      EXPECT_NCCL(ncclGroupEnd());
                    }
                  });
}

TEST(DeadlockSweep, AcrossNodesFails) {
  RISER_NEED_NETWORK();
  expect_deadlock({"no-p2p", 2, Spread::processes, kDefaults, {0, 1}}, 2, start_in_opposite_orders);
}

TEST(DeadlockSweep, IsNotClaimedWhileOneRankIsBusy) {
  run_ranks({"no-p2p", 3, Spread::processes, kDefaults}, [](TestRank& self) {
    const Communicators two(self, 2);
    if (self.rank == 2) std::this_thread::sleep_for(11s);
    two.start(0);
    two.start(1);
    EXPECT_THAT(two.errors(), testing::IsEmpty());
  });
}

class Suspension : public FaultTest {};

TEST_P(Suspension, OfTheWholeJobDoesNotCountTowardsTheTimeout) {
  struct Shared {
    std::array<std::atomic<int>, 2> processes;
    std::atomic<bool> resumed;
  };
  const auto shared = shared_with_children<Shared>();
  const Cluster job = cluster(3, {{"RISER_TIMEOUT", "4"}});
  const Rendezvous started;
  EXPECT_TRUE(unjoined_ranks_pass(job, [&](TestRank& self, const ncclUniqueId& id) {
    started.pass(3);
    // The third process stands for the scheduler.
    if (self.rank == 2) {
      ASSERT_TRUE(
          eventually([&] { return shared->processes[0] != 0 && shared->processes[1] != 0; }));
      std::this_thread::sleep_for(300ms);
      for (const int process : shared->processes) kill(process, SIGSTOP);
      std::this_thread::sleep_for(5s);
      for (const int process : shared->processes) kill(process, SIGCONT);
      std::this_thread::sleep_for(300ms);
      shared->resumed = true;
      return;
    }
    self.size = 2;
    EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, id, self.rank));
    TestRank child = self;
    EXPECT_NCCL(ncclCommSplit(self.comm, 0, self.rank, &child.comm, nullptr));
    shared->processes[self.rank] = getpid();
    if (self.rank == 1) {
      ASSERT_TRUE(eventually([&] { return shared->resumed.load(); }));
    }
    // A call and a barrier both wait through the stop.
    on_threads(2, [&](int thread) {
      select(self);
      if (thread == 0) return check(child, kSmallAllReduce);
      ncclComm_t none = nullptr;
      EXPECT_NCCL(ncclCommSplit(self.comm, NCCL_SPLIT_NOCOLOR, 0, &none, nullptr));
    });
    EXPECT_NCCL(ncclCommDestroy(child.comm));
  }));
}

RISER_ON_HOST_AND_CARDS(Suspension);

}  // namespace
}  // namespace riser::test
