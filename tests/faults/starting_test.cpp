// What goes wrong during initialisation.
#include <fcntl.h>
#include <linux/capability.h>
#include <malloc.h>
#include <sys/syscall.h>

#include <fstream>

#include "riser/vgpu.hpp"
#include "tests/faults/support.hpp"

namespace riser::test {
namespace {

using testing::ContainsRegex;

class Starting : public FaultTest {
 protected:
  /// The last of three callers joins as `odd_rank` of `odd_size`, after `prepare`.
  static void expect_all_fail(
      int odd_rank, int odd_size, const std::string& text,
      const std::function<void()>& prepare = [] {}) {
    EXPECT_TRUE(unjoined_ranks_pass(cluster(3), [&](TestRank& self, const ncclUniqueId& id) {
      const bool odd = self.rank == 2;
      if (odd) prepare();
      const bool refused = odd && odd_rank >= odd_size;
      expect_prompt(
          ncclCommInitRank(&self.comm, odd ? odd_size : 3, id, odd ? odd_rank : self.rank),
          refused ? ncclInvalidArgument : ncclInvalidUsage, ContainsRegex(text));
      EXPECT_EQ(self.comm, nullptr);
    }));
  }
};

TEST_P(Starting, FailsAllOnADuplicateRankOrADifferingSize) {
  expect_all_fail(1, 3, "both claim to be rank 1");
  expect_all_fail(0, 3, "both claim to be rank 0");
  expect_all_fail(2, 4, "rank 2 expects 4");
}

TEST_P(Starting, FailsAllOnARankOutOfRange) { expect_all_fail(3, 3, "rank is 3, but"); }

TEST_P(Starting, FailsAllOnOneRanksBadSetting) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread reads the environment.
  expect_all_fail(2, 3, "RISER_ALGO is \"fast\"", [] { setenv("RISER_ALGO", "fast", 1); });
}

TEST_P(Starting, ForgivesACallerThatPutsItsArgumentsRight) {
  const Rendezvous refused;
  EXPECT_TRUE(unjoined_ranks_pass(cluster(2), [&](TestRank& self, const ncclUniqueId& id) {
    if (self.rank == 0) {
      EXPECT_EQ(ncclCommInitRank(&self.comm, 2, id, -1), ncclInvalidArgument);
      refused.arrive();
    } else {
      refused.await();

      std::this_thread::sleep_for(2500ms);  // Longer than a join error's grace.
    }
    EXPECT_NCCL(ncclCommInitRank(&self.comm, 2, id, self.rank));
  }));
}

TEST_P(Starting, RefusesAnIdThatIsUsedUp) {
  EXPECT_TRUE(unjoined_ranks_pass(cluster(2), [](TestRank& self, const ncclUniqueId& id) {
    EXPECT_NCCL(ncclCommInitRank(&self.comm, 2, id, self.rank));
    ncclComm_t second = nullptr;
    expect_prompt(ncclCommInitRank(&second, 2, id, self.rank), ncclInvalidUsage,
                  HasSubstr("stale"));
    check(self, {Kind::all_reduce, 10});
  }));
}

/// Starts without waiting, and returns once the others can know of this rank.
void attach(TestRank& self, const ncclUniqueId& id) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  EXPECT_EQ(ncclCommInitRankConfig(&self.comm, self.size, id, self.rank, &config), ncclInProgress);
  EXPECT_TRUE(eventually(holds_a_table));
}

TEST_P(Starting, NamesARankKilledWhileItWaitsToThoseThereAndThoseLate) {
  for (const int victim : {0, 1}) {
    const Rendezvous joined;
    const Rendezvous noticed;
    EXPECT_TRUE(unjoined_ranks_pass(cluster(3), [&](TestRank& self, const ncclUniqueId& id) {
      const auto cause = ContainsRegex(rank_name(victim) + "(died|.process [0-9]+. .*killed)");
      if (self.rank == 2) {
        noticed.await();
        return expect_prompt(ncclCommInitRank(&self.comm, 3, id, 2), ncclRemoteError, cause);
      }
      attach(self, id);
      joined.pass(2);
      if (self.rank == victim) return end_by(SIGKILL);
      expect_prompt(eventual_error_of(self.comm), ncclRemoteError, cause);
      noticed.arrive();
    }));
  }
}

TEST_P(Starting, FailsWhenTheMakerOfTheIdDiesFirst) {
  const IdSource source;
  const Rendezvous noticed;
  EXPECT_TRUE(children_pass(2, cluster(2).environment(), [&](int rank) {
    TestRank self = take_card(cluster(2), rank);
    if (rank == 0) {
      noticed.await();
      return expect_prompt(ncclCommInitRank(&self.comm, 2, source.id(), 0), ncclRemoteError,
                           HasSubstr("stale: process " + std::to_string(source.process())));
    }
    attach(self, source.id());
    kill(source.process(), SIGKILL);
    expect_prompt(eventual_error_of(self.comm), ncclRemoteError,
                  HasSubstr("the process that made the unique id ended before rank 0 had joined"));
    std::this_thread::sleep_for(200ms);  // A dying process closes its sockets one by one.
    noticed.arrive();
  }));
}

TEST_P(Starting, FailsAllWhenOneRanksGroupNeverRuns) {
  EXPECT_TRUE(unjoined_ranks_pass(cluster(2), [](TestRank& self, const ncclUniqueId& id) {
    EXPECT_NCCL(ncclGroupStart());
    EXPECT_NCCL(ncclCommInitRank(&self.comm, 2, id, self.rank));
    if (self.rank == 1) ncclGetVersion(nullptr);
    expect_prompt(ncclGroupEnd(), self.rank == 1 ? ncclInvalidArgument : ncclInvalidUsage,
                  HasSubstr("group ran"));
  }));
}

TEST_P(Starting, FailsASplitOrShrinkThatOneRankHasRefused) {
  for (const bool splits : {true, false}) {
    const Rendezvous over;
    run_ranks(cluster(3), [&](TestRank& self) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      if (self.rank == 1) config.maxCTAs = 0;
      ncclComm_t child = nullptr;
      int excluded = 2;
      if (splits || self.rank != excluded) {
        const ncclResult_t result =
            splits ? ncclCommSplit(self.comm, 0, 0, &child, &config)
                   : ncclCommShrink(self.comm, &excluded, 1, &child, &config, NCCL_SHRINK_DEFAULT);
        EXPECT_NE(result, ncclSuccess);
        expect_prompt(result, result, HasSubstr("maxCTAs"));
      }
      over.pass(3);
    });
  }
}

TEST_P(Starting, CancelsASplitWhoseChildIsAborted) {
  const Rendezvous over;
  EXPECT_TRUE(unjoined_ranks_pass(cluster(2), [&](TestRank& self, const ncclUniqueId& id) {
    attach(self, id);
    EXPECT_TRUE(eventually([&] { return state_of(self.comm) == ncclSuccess; }));
    if (self.rank == 0) {
      ncclComm_t child = nullptr;
      EXPECT_EQ(ncclCommSplit(self.comm, 0, 0, &child, nullptr), ncclInProgress);
      EXPECT_NCCL(ncclCommAbort(child));
      expect_prompt(eventual_error_of(self.comm), ncclRemoteError, HasSubstr("aborted a split"));
    }
    over.pass(2);
  }));
}

TEST(Shrinking, FailsALateRankForEachAttemptThatAnotherHasGivenUp) {
  const Rendezvous given_up;
  const Rendezvous failed;
  const Cluster cluster{kHostRanks, 3, Spread::processes, {{"NCCL_DEBUG", "none"}}};
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = self.rank == 0 ? 0 : 1;
    ncclCommInitRankConfig(&self.comm, self.size, id, self.rank, &config);
    const auto is_ready = [&] { return state_of(self.comm) == ncclSuccess; };
    ASSERT_TRUE(eventually(is_ready));
    int excluded = 2;
    if (self.rank == 1) given_up.await();
    for (int attempt = 0; attempt < 2 && self.rank != excluded; ++attempt) {
      ncclComm_t child = nullptr;
      const ncclResult_t result = ncclCommShrink(self.comm, &excluded, 1, &child, nullptr, 0);
      if (self.rank == 1) expect_prompt(result, ncclRemoteError, HasSubstr("rank 0 of the parent"));
      EXPECT_NCCL(ncclCommAbort(child));
      ASSERT_TRUE(eventually(is_ready));
    }
    if (self.rank == 0) given_up.arrive();
    failed.pass(3);
  }));
}

TEST(StartingOnCards, DoesNotWaitForAnotherCommunicatorsKernel) {
  // On this rig, the ranks also let go of the windows that failed the test.
  run_ranks({"dead-p2p", 2, Spread::processes, {{"NCCL_DEBUG", "none"}}}, [](TestRank& self) {
    const CheckedCall call(self, {Kind::all_reduce, 10});
    ncclComm_t child = nullptr;
    if (self.rank == 0) {
      EXPECT_NCCL(call.start());
    }
    EXPECT_NCCL(ncclCommSplit(self.comm, 0, 0, &child, nullptr));
    if (self.rank == 1) {
      EXPECT_NCCL(call.start());
    }
    EXPECT_NCCL(self.finish());
    call.verify();
    EXPECT_NCCL(ncclCommDestroy(child));
  });
}

/// The test's kernels give up after half the timeout.
TEST(StartingOnCards, WaitsForARankThatIsFrozenDuringThePathTest) {
  const auto frozen = shared_with_children<std::atomic<int>>();
  const Cluster cluster{
      "no-p2p", 2, Spread::processes, {{"RISER_TIMEOUT", "8"}, {"NCCL_DEBUG", "none"}}};
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    const std::jthread meddler([&] {
      if (self.rank == 1) {
        while (riser_vgpu_traffic(1, -1).flags_written == 0) std::this_thread::yield();
        *frozen = getpid();
        kill(getpid(), SIGSTOP);
      } else if (eventually([&] { return *frozen != 0; })) {
        std::this_thread::sleep_for(5s);
        kill(*frozen, SIGCONT);
      }
    });
    EXPECT_NCCL(ncclCommInitRank(&self.comm, 2, id, self.rank));
  }));
}

TEST_P(Starting, WarnsWhileAShrinkWaitsForItsFirstRank) {
  const Rendezvous over;
  run_ranks(cluster(3, {{"NCCL_DEBUG", "warn"}, {"RISER_TIMEOUT", "4"}}), [&](TestRank& self) {
    int excluded = 0;
    ncclComm_t child = nullptr;
    const auto shrink = [&] {
      ncclCommShrink(self.comm, &excluded, 1, &child, nullptr, NCCL_SHRINK_DEFAULT);
    };
    if (self.rank == 2) {
      EXPECT_THAT(stderr_of(shrink),
                  ContainsRegex("still waiting .* for rank 1 .process [0-9]+. of the parent"));
    }
    over.pass(3);
  });
}

std::size_t status_field(const std::string& name) {
  std::ifstream status("/proc/self/status");
  std::size_t value = 0;
  for (std::string field; status >> field && field != name;) continue;
  status >> value;
  return value;
}

/// What a communicator takes and must give back.
struct Holdings {
  explicit Holdings(bool on_card) {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);)
      mappings += line.find("/memfd:riser") != line.npos;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      std::string name;
      std::ifstream(task.path() / "comm") >> name;
      threads += name == "riser-control" || name == "riser-liveness" || name == "riser-async" ||
                 name == "riser-clean-up";
    }
    std::size_t free = 0;
    if (on_card) {
      EXPECT_HIP(hipMemGetInfo(&free, &vram));
    }
    vram -= free;
  }

  /// Some of it is freed by a thread, a moment later.
  void expect_regained(bool on_card) const {
    const auto tied = [](const Holdings& of) {
      return std::tie(of.files, of.mappings, of.threads, of.vram);
    };
    static_cast<void>(eventually([&] { return tied(Holdings(on_card)) == tied(*this); }));
    EXPECT_EQ(tied(Holdings(on_card)), tied(*this));
  }

  std::multiset<std::string> files = open_files();
  int mappings = 0;
  int threads = 0;
  std::size_t vram = 0;
};

/// Has `victim` start with more and more of a resource, until it works. Until then, every rank must
/// fail with the cause and keep nothing.
void expect_clean_failures(const Cluster& cluster, int victim, int resource,
                           const std::function<rlim_t(int step)>& limit, const std::string& cause) {
  const auto started = shared_with_children<std::atomic<int>>();
  int step = 0;
  for (; *started == 0 && step < 200 && !testing::Test::HasFailure(); ++step) {
    SCOPED_TRACE(testing::Message() << "step " << step << " of rank " << victim);
    EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
      const Holdings before(self.on_card);
      rlimit usual{};
      getrlimit(resource, &usual);
      const rlimit tight{self.rank == victim ? limit(step) : usual.rlim_cur, usual.rlim_max};
      setrlimit(resource, &tight);
      const ncclResult_t result = ncclCommInitRank(&self.comm, self.size, id, self.rank);
      setrlimit(resource, &usual);
      if (result == ncclSuccess) return static_cast<void>(++*started);
      expect_prompt(result, result, ContainsRegex(cause));
      EXPECT_TRUE(self.rank == victim ||
                  last_error().find("rank " + std::to_string(victim)) != std::string::npos)
          << last_error();
      before.expect_regained(self.on_card);
    }));
  }
  EXPECT_GT(step, 2);
  EXPECT_EQ(*started, cluster.ranks);
}

TEST_P(Starting, FailsAllAndLeaksNothingWhenDescriptorsRunOut) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  const auto limit = [](int step) -> rlim_t {
    const int first_free = open("/dev/null", O_RDONLY);
    close(first_free);
    return first_free + step;
  };
  const std::ifstream keeps_the_limit_above_the_standard_streams("/dev/null");
  for (const int victim : {0, 1})
    expect_clean_failures(cluster(2), victim, RLIMIT_NOFILE, limit, "[Tt]oo many open files");
}

TEST(Exhaustion, EndsTheStartHoweverFewDescriptorsTheIdsMakerHas) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  for (int spare = 0; spare < 8; ++spare) {
    const auto id = shared_with_children<std::optional<ncclUniqueId>>();
    const Rendezvous made;
    const Rendezvous ended;
    EXPECT_TRUE(children_pass(2, {{"NCCL_DEBUG", "none"}}, [&](int rank) {
      if (rank == 0) {
        const rlimit limit{100, 100};
        setrlimit(RLIMIT_NOFILE, &limit);
        while (open("/dev/null", O_RDONLY) >= 0) continue;
        for (int i = 1; i <= spare; ++i) close(static_cast<int>(limit.rlim_cur) - i);
        if (ncclUniqueId given{}; ncclGetUniqueId(&given) == ncclSuccess) *id = given;
      }
      made.pass(2);
      if (ncclComm_t comm = nullptr; *id) {
        if (const ncclResult_t result = ncclCommInitRank(&comm, 2, **id, rank))
          expect_prompt(result, ncclSystemError, ContainsRegex("[Tt]oo many open files"));
      }
      ended.pass(2);
    })) << spare;
  }
}

TEST(Exhaustion, SparesAJobWhoseDescriptorsInAllExceedOneRanksLimit) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  const Cluster cluster{kHostRanks, 14, Spread::processes};
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [](TestRank& self, const ncclUniqueId& id) {
    // The kernel exempts a privileged sender.
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> none{};
    ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
    const rlimit limit{80, 80};
    setrlimit(RLIMIT_NOFILE, &limit);
    EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, id, self.rank));
    check(self, {Kind::all_reduce, 10});
  }));
}

TEST(Exhaustion, FailsAllAndLeaksNothingWhenMemoryRunsOut) {
  if (kSanitized) GTEST_SKIP() << "sanitizers reserve more addresses than any limit";
  const auto limit = [](int step) { return (status_field("VmSize:") + 256 + 384 * step) << 10; };
  expect_clean_failures({kHostRanks, 2, Spread::processes, {{"NCCL_DEBUG", "none"}}}, 1, RLIMIT_AS,
                        limit, "[Mm]emory");
}

TEST(Exhaustion, FailsAllAndLeaksNothingWhenVramRunsOut) {
  for (const std::size_t spare : {0, 4 << 10, 16 << 10}) {
    const Cluster cluster{
        "p2p", 2, Spread::processes, {{"RISER_VGPU_VRAM_MIB", "64"}, {"NCCL_DEBUG", "none"}}};
    EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
      void* ballast = nullptr;
      if (self.rank == 1) {
        EXPECT_HIP(hipMalloc(&ballast, (std::size_t{64} << 20) - spare));
      }
      const Holdings before(true);
      const ncclResult_t result = ncclCommInitRank(&self.comm, 2, id, self.rank);
      // With a little room, the ranks may get by with queues in host memory.
      if (spare != 0 && result == ncclSuccess) return;
      expect_prompt(result, ncclUnhandledCudaError,
                    ContainsRegex("rank 1: cannot allocate .* of VRAM"));
      before.expect_regained(true);
    }));
  }
}

TEST_P(Starting, AndDestroyingOverAndOverLeaksNothing) {
  const bool on_cards = cluster(2).on_cards();
  const int cycles = number_from("RISER_TEST_CYCLES", on_cards ? 20 : kSanitized ? 100 : 1000);
  in_child(cluster(2).environment(), [&] {
    const auto cycle = [](int count) {
      for (std::array<ncclComm_t, 2> comms{}; count > 0; --count) {
        EXPECT_NCCL(ncclCommInitAll(comms.data(), 2, nullptr));
        EXPECT_NCCL(ncclCommDestroy(comms[0]));
        EXPECT_NCCL(count % 2 == 0 ? ncclCommDestroy(comms[1]) : ncclCommAbort(comms[1]));
      }
    };
    ncclUniqueId starts_the_bootstrap_root;
    EXPECT_NCCL(ncclGetUniqueId(&starts_the_bootstrap_root));
    const Holdings before(on_cards);
    cycle(10 + cycles / 4);  // The allocator's caches count as in use, and are slow to fill.
    before.expect_regained(on_cards);
    const std::size_t heap = mallinfo2().uordblks;
    cycle(cycles);
    before.expect_regained(on_cards);
    // Less than the smallest allocation for each of a thousand cycles.
    EXPECT_LT(mallinfo2().uordblks, heap + 30'000);
  });
}

RISER_ON_HOST_AND_CARDS(Starting);

}  // namespace
}  // namespace riser::test
