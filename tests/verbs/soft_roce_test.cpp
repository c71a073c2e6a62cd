// Jobs between two nodes that have Soft-RoCE devices: how verbs is chosen, and how it fails. The
// devices stay in the guest's own namespace, so the nodes' TCP is not touched by their faults.
#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/faults/support.hpp"
#include "tests/verbs/soft_roce.hpp"

namespace riser::test {
namespace {

using testing::ContainsRegex;

const Case kAllReduce{Kind::all_reduce, 20'000};

struct Job {
  std::string rig = kHostRanks;
  std::vector<int> nodes = {0, 1};
  /// Without one, each rank finds a device by itself.
  std::optional<Cable> cable = Cable();
  std::function<void(int rank)> prepare = [](int) {};

  /// Returns the log.
  [[nodiscard]] std::string run(const std::function<void(TestRank&)>& body) const {
    static const Network network(2);
    const Cluster cluster{
        rig, static_cast<int>(nodes.size()), Spread::processes, {{"NCCL_DEBUG", "INFO"}}};
    bool passed = false;
    const std::string log = stderr_of([&] {
      const IdSource source({}, &network, 0);
      passed = children_pass(cluster.ranks, cluster.environment(), [&](int rank) {
        network.enter(nodes[rank]);
        if (cable) set_variable("NCCL_IB_HCA", "=" + cable->device(nodes[rank]) + ":1");
        prepare(rank);
        TestRank self = take_card(cluster, rank);
        EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, source.id(), rank));
        body(self);
        EXPECT_NCCL(ncclCommDestroy(self.comm));
      });
    });
    EXPECT_TRUE(passed) << log;
    return log;
  }

  [[nodiscard]] std::string all_reduce() const {
    return run([](TestRank& self) { check(self, kAllReduce); });
  }

  void run_by_verbs(const std::function<void(TestRank&)>& body) const {
    EXPECT_THAT(run(body), AllOf(HasSubstr(" by verbs: "), Not(HasSubstr(" by tcp: "))));
  }
};

/// Root may lock any amount unless it gives up its capabilities.
void limit_memlock(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none{};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
}

TEST(SoftRoce, IsTakenBetweenNodesWithoutAnySetting) {
  const Job job{.nodes = {0, 1, 0, 1}, .cable = std::nullopt};
  const std::string log = job.run([](TestRank& self) {
    for (int kind = 0; kind < kKindCount; ++kind)
      check(self, {.kind = static_cast<Kind>(kind), .count = 3001, .root = 1});
  });
  EXPECT_THAT(log,
              AllOf(HasSubstr(" by verbs: rxe0 port 1, RoCE v2, GID 1"), Not(HasSubstr("tcp"))));
}

TEST(SoftRoce, CarriesCodedChunks) {
  Job job;
  job.prepare = [](int) { set_variable("RISER_COMPRESS", "lossless"); };
  job.run_by_verbs([](TestRank& self) { check(self, {Kind::all_reduce, 100'001, ncclBfloat16}); });
}

TEST(SoftRoce, UsesTheGidThatIsAskedFor) {
  const Job job{.prepare = [](int) { set_variable("NCCL_IB_GID_INDEX", "0"); }};
  EXPECT_THAT(job.all_reduce(),
              HasSubstr("rank 1 to rank 0 by verbs: rxe1 port 1, RoCE v2, GID 0"));
}

TEST(SoftRoce, GivesWayToTcpAndSaysWhy) {
  const std::map<std::string, std::function<void()>> causes{
      {"NCCL_IB_DISABLE is set", [] { set_variable("NCCL_IB_DISABLE", "1"); }},
      {"rxe0 is left out by NCCL_IB_HCA=mlx5", [] { set_variable("NCCL_IB_HCA", "mlx5"); }},
      {"no addresses of one kind", [] { set_variable("NCCL_IB_GID_INDEX", "0"); }},
      {"memlock is limited to 64 KiB.*ulimit -l unlimited", [] { limit_memlock(64 << 10); }},
  };
  for (const auto& cause : causes) {
    const Job job{.prepare = [&](int rank) {
      if (rank == 0) set_variable("NCCL_IB_GID_INDEX", "1");
      if (rank == 1) cause.second();
    }};
    EXPECT_THAT(job.all_reduce(), ContainsRegex("rank 0 to rank 1 by tcp: [^\n]*" + cause.first));
  }
}

TEST(SoftRoce, OutlivesAForkAfterInitialisation) {
  Job().run_by_verbs([](TestRank& self) {
    check(self, kAllReduce);
    const Rendezvous done;
    const pid_t child = fork();
    if (child == 0) {
      done.await();
      std::exit(0);  // NOLINT(concurrency-mt-unsafe): it runs the exit handlers on purpose.
    }
    check(self, kAllReduce);
    done.arrive();
    int status = -1;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    check(self, kAllReduce);
  });
}

TEST(SoftRoce, NamesAKilledPeerThoughItsChildKeepsTheQueuePair) {
  const Rendezvous ready;
  const Rendezvous named;
  Job().run_by_verbs([&](TestRank& self) {
    check(self, kAllReduce);
    ready.pass(2);
    if (self.rank == 1) {
      if (fork() != 0) return end_by(SIGKILL);
      named.await();
      _exit(0);
    }
    expect_prompt(receive_from(self, 1), ncclRemoteError, HasSubstr("rank 1 "));
    named.arrive();
  });
}

TEST(SoftRoce, NamesAPeerThatAborts) {
  const Rendezvous ready;
  Job().run_by_verbs([&](TestRank& self) {
    check(self, kAllReduce);
    ready.pass(2);
    if (self.rank == 1) {
      EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, nullptr)));
    } else {
      expect_prompt(receive_from(self, 1), ncclRemoteError, ContainsRegex("rank 1 .*aborted"));
    }
  });
}

TEST(SoftRoce, SpellsOutAMismatch) {
  const Rendezvous told;
  Job().run_by_verbs([&](TestRank& self) {
    expect_prompt(outcome_of(self, {Kind::all_reduce, 1000U + self.rank}), ncclInvalidUsage,
                  AllOf(HasSubstr("count 1000"), HasSubstr("count 1001")));
    told.pass(2);
  });
}

TEST(SoftRoceFaults, ALinkThatGoesDownIsNamedByARankThatOnlyReceives) {
  const Job job{.cable = Cable::lay_through_a_switch()};
  const Rendezvous ready;
  const Rendezvous named;
  job.run_by_verbs([&](TestRank& self) {
    check(self, kAllReduce);
    ready.pass(2);
    if (self.rank == 1) return named.await();
    job.cable->unplug();
    const double start = now_seconds();
    expect_prompt(receive_from(self, 1), ncclRemoteError,
                  AllOf(HasSubstr("rank 1"), HasSubstr("port 1, which is down")));
    EXPECT_LT(now_seconds() - start, 10 + 5) << "even for a guest that is short of processor time";
    named.arrive();
  });
}

TEST(SoftRoceFaults, LostPacketsChangeNoResult) {
  const Job job{.cable = Cable::lay()};
  job.cable->lose(5);
  const std::uint64_t seed = seed_of_this_test();
  const int cases = 10 * number_from("RISER_TEST_CYCLES", 1);
  job.run_by_verbs([&](TestRank& self) {
    check(self, {Kind::all_reduce, 60'000});
    check_together(self, random_cases(seed, cases, self.size, 10'000), false);
  });
  EXPECT_TRUE(job.cable->has_lost_packets());
}

TEST(SoftRoceFaults, APathThatDropsFullPacketsLeavesThePairToTcp) {
  const Job job{.cable = Cable::lay()};
  job.cable->drop_jumbo_frames();
  EXPECT_THAT(job.all_reduce(), ContainsRegex("rank 0 to rank 1 by tcp: [^\n]*the probe failed"));
}

}  // namespace
}  // namespace riser::test
