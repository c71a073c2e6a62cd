// Making communicators whose ranks are on several nodes.
#include <sched.h>
#include <sys/mount.h>

#include <fstream>

#include "tests/faults/support.hpp"
#include "tests/support/network.hpp"

namespace riser::test {
namespace {

using testing::ContainsRegex;

Cluster in_nodes(const std::vector<int>& nodes, Environment extra = {},
                 const std::string& rig = kHostRanks) {
  extra.try_emplace("NCCL_DEBUG", "none");
  return {rig, static_cast<int>(nodes.size()), Spread::processes, extra, nodes};
}

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

void await_success(ncclComm_t comm) {
  EXPECT_TRUE(eventually([&] { return state_of(comm) != ncclInProgress; }));
  EXPECT_NCCL(state_of(comm));
}

/// For this process alone, which must have one thread.
void name_this_node(const std::string& name, const std::string& address) {
  const std::string hosts = testing::TempDir() + "riser-hosts-" + std::to_string(getpid());
  std::ofstream(hosts) << address << ' ' << name << '\n';
  ASSERT_EQ(unshare(CLONE_NEWNS | CLONE_NEWUTS), 0);
  ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  ASSERT_EQ(mount(hosts.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr), 0);
  ASSERT_EQ(sethostname(name.data(), name.size()), 0);
  std::filesystem::remove(hosts);
}

class Joining : public testing::Test {
 protected:
  void SetUp() override { RISER_NEED_NETWORK(); }

  /// Leaves the id, and the joining, to the body.
  static void run(const Network& network, const Cluster& cluster,
                  const std::function<void(TestRank&)>& body) {
    EXPECT_TRUE(children_pass(cluster.ranks, cluster.environment(), [&](int rank) {
      network.enter(cluster.nodes[rank]);
      TestRank self = take_card(cluster, rank);
      self.node = cluster.nodes[rank];
      body(self);
      EXPECT_NCCL(ncclCommDestroy(self.comm));
    }));
  }

  /// The last of three callers, each in its own node, joins as `odd_rank` of `odd_size`.
  static void expect_all_fail(int odd_rank, int odd_size, const std::string& text,
                              const Environment& odd_settings = {}) {
    const Cluster cluster = in_nodes({0, 1, 2});
    EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
      const bool odd = self.rank == 2;
      for (const auto& [name, value] : odd ? odd_settings : Environment())
        set_variable(name.c_str(), value);
      expect_prompt(
          ncclCommInitRank(&self.comm, odd ? odd_size : 3, id, odd ? odd_rank : self.rank),
          odd && odd_rank >= odd_size ? ncclInvalidArgument : ncclInvalidUsage,
          ContainsRegex(text));
    }));
  }
};

TEST_F(Joining, NeedsNoRankOnTheNodeOfTheId) {
  const Network network(3);
  for (const std::vector<int>& nodes : {std::vector{1, 2, 1, 2}, {1, 1}, {1, 0, 0}}) {
    const IdSource source({}, &network, 0);
    run(network, in_nodes(nodes), [&](TestRank& self) {
      EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, source.id(), self.rank));
      check(self, kSmallAllReduce);
      ncclComm_t second = nullptr;
      EXPECT_NE(ncclCommInitRank(&second, self.size, source.id(), self.rank), ncclSuccess);
      EXPECT_THAT(last_error(), HasSubstr("stale"));
    });
  }
}

TEST_F(Joining, SplitsAndShrinksWithoutBlocking) {
  for (const char* rig : {kHostRanks, "p2p"}) {
    const Cluster cluster = in_nodes({0, 1, 0, 2, 0}, {}, rig);
    EXPECT_TRUE(unjoined_ranks_pass(cluster, [](TestRank& self, ncclUniqueId id) {
      ncclConfig_t config = non_blocking();
      EXPECT_EQ(ncclCommInitRankScalable(&self.comm, self.size, self.rank, 1, &id, &config),
                ncclInProgress);
      await_success(self.comm);
      // One child is all in a node, and the other has none of it, and its ranks reversed.
      TestRank child = self;
      ncclCommSplit(self.comm, self.rank % 2, -self.rank, &child.comm, nullptr);
      await_success(self.comm);
      child.size = 3 - self.rank % 2;
      child.rank = child.size - 1 - self.rank / 2;
      check(child, kSmallAllReduce);
      EXPECT_NCCL(ncclCommDestroy(child.comm));

      int excluded = 0;
      if (self.rank == excluded) return;
      ncclCommShrink(self.comm, &excluded, 1, &child.comm, nullptr, NCCL_SHRINK_DEFAULT);
      await_success(self.comm);
      child.size = self.size - 1;
      child.rank = self.rank - 1;
      check(child, kSmallAllReduce);
      EXPECT_NCCL(ncclCommDestroy(child.comm));
    }));
  }
}

TEST_F(Joining, MeetsAtNcclCommIdHoweverItIsSpelled) {
  for (const Addressing addressing : {Addressing::ipv4, Addressing::ipv6}) {
    const Network network(2, addressing);
    const std::string loopback = addressing == Addressing::ipv4 ? "127.0.1.1" : "::1";
    run(network, in_nodes({0, 1, 0, 1}), [&](TestRank& self) {
      if (self.rank == 0) name_this_node("node0", loopback);
      set_variable("NCCL_COMM_ID", (self.rank == 0 ? "node0" : network.address(0)) + ":29500");
      if (self.rank == 0) std::this_thread::sleep_for(100ms);
      std::array<TestRank, 2> both{self, self};
      for (TestRank& one : both) {
        ncclUniqueId id;
        EXPECT_NCCL(ncclGetUniqueId(&id));
        EXPECT_NCCL(ncclCommInitRank(&one.comm, self.size, id, self.rank));
      }
      for (const TestRank& one : both) {
        check(one, kSmallAllReduce);
        EXPECT_NCCL(ncclCommDestroy(one.comm));
      }
    });
  }
}

TEST_F(Joining, OnOneNodeIgnoresWhatTheNetworkVariablesHold) {
  for (const Environment& junk : std::vector<Environment>{{{"NCCL_SOCKET_IFNAME", "=nothing"}},
                                                          {{"NCCL_SOCKET_FAMILY", "pigeon"}},
                                                          {{"NCCL_COMM_ID", "no port"}},
                                                          {{"NCCL_COMM_ID", "10.77.0.99:1"}}}) {
    run_ranks(in_nodes({0, 0, 0}, junk), [](TestRank& self) {
      TestRank child = self;
      EXPECT_NCCL(ncclCommSplit(self.comm, 0, 0, &child.comm, nullptr));
      check(child, kSmallAllReduce);
      EXPECT_NCCL(ncclCommDestroy(child.comm));
    });
  }
}

TEST_F(Joining, FailsAllOnOneCallersMistake) {
  expect_all_fail(1, 3, "both claim to be rank 1");
  expect_all_fail(2, 4, "rank 2 expects 4");
  expect_all_fail(3, 3, "rank is 3, but");
  expect_all_fail(2, 3, "RISER_ALGO is unset on rank 0 but ring on rank 2",
                  {{"RISER_ALGO", "ring"}});
  expect_all_fail(2, 3, "NCCL_SOCKET_IFNAME=ib9", {{"NCCL_SOCKET_IFNAME", "ib9"}});
}

TEST_F(Joining, SaysWhenTheMakerOfTheIdHasNoNetwork) {
  const Network network(2);
  const IdSource source({{"NCCL_SOCKET_IFNAME", "ib9"}}, &network, 0);
  run(network, in_nodes({1}), [&](TestRank& self) {
    expect_prompt(ncclCommInitRank(&self.comm, 2, source.id(), 1), ncclInvalidUsage,
                  AllOf(HasSubstr("another node"), HasSubstr("NCCL_SOCKET_IFNAME")));
  });
}

TEST_F(Joining, NamesTheRankThatNeverComesOnEveryNode) {
  const Cluster cluster = in_nodes({0, 1}, {{"RISER_TIMEOUT", "2"}});
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [](TestRank& self, const ncclUniqueId& id) {
    if (self.rank == 0) std::this_thread::sleep_for(500ms);
    EXPECT_EQ(ncclCommInitRank(&self.comm, 3, id, self.rank), ncclRemoteError);
    EXPECT_THAT(last_error(), ContainsRegex("waited 2 s .*(for rank 2$|rank 2 has not joined$)"));
  }));
}

/// With the last rank absent, nothing can complete.
TEST_F(Joining, NamesARankThatIsKilledOrAbortsWhileItWaits) {
  for (const int victim : {0, 1}) {
    for (const bool aborts : {false, true}) {
      const Cluster cluster = in_nodes({0, 1, 2});
      EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
        ncclConfig_t config = non_blocking();
        EXPECT_EQ(ncclCommInitRankConfig(&self.comm, 4, id, self.rank, &config), ncclInProgress);
        if (self.rank != victim) {
          return expect_prompt(
              eventual_error_of(self.comm), ncclRemoteError,
              ContainsRegex(rank_name(victim) + (aborts ? ".*aborted" : "(died|.*killed)")));
        }
        if (aborts) return static_cast<void>(ncclCommAbort(std::exchange(self.comm, nullptr)));
        // By then it has connected to the bootstrap root, and sleeps until that answers.
        EXPECT_TRUE(eventually([] {
          return std::ranges::any_of(open_files(),
                                     [](const auto& file) { return file.starts_with("socket:"); });
        }));
        std::this_thread::sleep_for(500ms);
        end_by(SIGKILL);
      }));
    }
  }
}

TEST_F(Joining, FailsWhenTheMakerOfTheIdDiesFirst) {
  const Network network(2);
  const IdSource source({}, &network, 0);
  run(network, in_nodes({1}), [&](TestRank& self) {
    ncclConfig_t config = non_blocking();
    ncclCommInitRankConfig(&self.comm, 2, source.id(), 1, &config);
    std::this_thread::sleep_for(500ms);
    kill(source.process(), SIGKILL);
    expect_prompt(eventual_error_of(self.comm), ncclRemoteError,
                  ContainsRegex("unique id ended before|stale"));
    std::this_thread::sleep_for(200ms);  // A dying process closes its sockets one by one.
    ncclComm_t late = nullptr;
    expect_prompt(ncclCommInitRank(&late, 2, source.id(), 0), ncclRemoteError,
                  HasSubstr("process " + std::to_string(source.process())));
  });
}

TEST_F(Joining, FailsAShrinkThatARankOnAnotherNodeHasRefused) {
  const Rendezvous over;
  run_ranks(in_nodes({0, 1, 2}), [&](TestRank& self) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    if (self.rank == 1) config.maxCTAs = 0;
    ncclComm_t child = nullptr;
    int excluded = 0;
    if (self.rank != excluded) {
      expect_prompt(ncclCommShrink(self.comm, &excluded, 1, &child, &config, NCCL_SHRINK_DEFAULT),
                    self.rank == 1 ? ncclInvalidArgument : ncclInvalidUsage, HasSubstr("maxCTAs"));
    }
    over.pass(3);
  });
}

TEST_F(Joining, AndLeavingOverAndOverLeaksNoDescriptor) {
  run_ranks(in_nodes({0, 1, 1}), [](TestRank& self) {
    const auto cycle = [&](int count) {
      for (ncclComm_t child = nullptr; count > 0; --count) {
        EXPECT_NCCL(ncclCommSplit(self.comm, 0, count % 2 * -self.rank, &child, nullptr));
        EXPECT_NCCL(ncclCommDestroy(child));
      }
    };
    cycle(1);
    const std::size_t before = open_files().size();
    cycle(number_from("RISER_TEST_CYCLES", 10));
    // The parent's own links come and go.
    EXPECT_TRUE(eventually([&] { return open_files().size() <= before + 2; }));
    check(self, kSmallAllReduce);
  });
}

/// A kill at any moment of initialisation, from the first call on.
TEST_F(Joining, NeverHangsWhenARankIsKilledOnTheWay) {
  if (!kernel_keeps_exit_status()) GTEST_SKIP() << "needs Linux 6.15";
  const int rounds = number_from("RISER_CHAOS_ROUNDS", 8);
  for (int round = 0; round < rounds && !HasFailure(); ++round) {
    SCOPED_TRACE(round);
    const int victim = round % 4;
    const Rendezvous victim_waits;
    const Cluster cluster = in_nodes({0, 1, 1, 2});
    EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
      ncclConfig_t config = non_blocking();
      if (self.rank != victim) victim_waits.await();
      ncclCommInitRankConfig(&self.comm, self.size, id, self.rank, &config);
      if (self.rank == victim) {
        std::this_thread::sleep_for(300ms);
        victim_waits.arrive();
        std::this_thread::sleep_for((seed_of_this_test() + round * 3571) % 12'000 * 1us);
        return end_by(SIGKILL);
      }
      expect_prompt(eventual_error_of(self.comm), ncclRemoteError,
                    ContainsRegex(rank_name(victim) + "(died|.process [0-9]+. .*killed)"));
    }));
  }
}

}  // namespace
}  // namespace riser::test
