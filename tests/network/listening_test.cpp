// Where a job's processes listen, as the kernel lists it.
#include <set>

#include "tests/faults/support.hpp"
#include "tests/support/network.hpp"

namespace riser::test {
namespace {

using Hosts = std::set<std::string>;

Hosts listening_in(const Network& network, int node) {
  std::istringstream lines(network.run(node, "ss -Hltn | awk '{print $4}'"));
  Hosts hosts;
  for (std::string line; lines >> line;) hosts.insert(line.substr(0, line.rfind(':')));
  return hosts;
}

class Listening : public testing::Test {
 protected:
  void SetUp() override { RISER_NEED_NETWORK(); }

  /// Where rank 0 listens while it waits for rank 1.
  static void expect_at_start(const Environment& environment, const Hosts& expected) {
    const Network network(1, Addressing::misleading);
    const Cluster cluster{kHostRanks, 2, Spread::processes, environment};
    EXPECT_TRUE(children_pass(2, cluster.environment(), [&](int rank) {
      network.enter(0);
      if (rank == 1) {
        EXPECT_TRUE(eventually([&] { return listening_in(network, 0).size() >= expected.size(); }));
        EXPECT_EQ(listening_in(network, 0), expected);
      }
      TestRank self = take_card(cluster, rank);
      ncclUniqueId id;
      EXPECT_NCCL(ncclGetUniqueId(&id));
      EXPECT_NCCL(ncclCommInitRank(&self.comm, 2, id, rank));
      check(self, kSmallAllReduce);
      EXPECT_NCCL(ncclCommDestroy(self.comm));
    })) << describe(environment);
  }
};

TEST_F(Listening, NcclCommIdOpensOnlyItsAddress) {
  expect_at_start({{"NCCL_COMM_ID", "127.0.0.1:29500"}}, {"127.0.0.1"});
  expect_at_start({{"NCCL_COMM_ID", "[::1]:29500"}}, {"[::1]"});
  expect_at_start({{"NCCL_COMM_ID", "10.77.0.1:29500"}}, {"10.77.0.1"});
  expect_at_start({{"NCCL_COMM_ID", "0.0.0.0:29500"}, {"NCCL_SOCKET_IFNAME", "eth0,docker"}},
                  {"10.77.0.1", "172.17.0.1"});
}

TEST_F(Listening, StaysWithinNcclSocketIfname) {
  const Cluster cluster{kHostRanks,        4,
                        Spread::processes, {{"NCCL_SOCKET_IFNAME", "eth0"}},
                        {0, 1, 0, 1},      Addressing::misleading};
  const Rendezvous seen;
  run_ranks(cluster, [&](TestRank& self) {
    check(self, kSmallAllReduce);
    ncclUniqueId unused;
    EXPECT_NCCL(ncclGetUniqueId(&unused));
    EXPECT_EQ(listening_in(*self.network, self.node), Hosts{self.network->address(self.node)});
    seen.pass(self.size);
  });
}

TEST_F(Listening, FollowsASettingThatChangesBetweenTwoIds) {
  const Network network(1, Addressing::misleading);
  in_child({{"NCCL_SOCKET_IFNAME", "docker"}}, [&] {
    network.enter(0);
    ncclUniqueId id;
    EXPECT_NCCL(ncclGetUniqueId(&id));
    EXPECT_EQ(listening_in(network, 0), Hosts{"172.17.0.1"});
    set_variable("NCCL_SOCKET_IFNAME", "eth0");
    EXPECT_NCCL(ncclGetUniqueId(&id));
    EXPECT_EQ(listening_in(network, 0), (Hosts{"10.77.0.1", "172.17.0.1"}));
  });
}

/// One child of the split has no rank that is its node's first.
TEST_F(Listening, RanksOfOneNodeMayEachHaveAnInterface) {
  const Network network(2);
  for (const int node : {0, 1}) {
    network.run(node,
                "ip address add 10.78.0." + std::to_string(node + 1) + "/24 dev eth0 label eth0x");
  }
  const Cluster cluster{kHostRanks, 4, Spread::processes, {{"NCCL_DEBUG", "none"}}};
  const IdSource source({}, &network, 0);
  const Rendezvous ready;
  const Rendezvous told;
  EXPECT_TRUE(children_pass(4, cluster.environment(), [&](int rank) {
    network.enter(rank % 2);
    set_variable("NCCL_SOCKET_IFNAME", rank < 2 ? "=eth0" : "=eth0x");
    TestRank self = take_card(cluster, rank);
    EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, source.id(), rank));
    TestRank child{rank % 2, 2, false};
    EXPECT_NCCL(ncclCommSplit(self.comm, rank / 2, rank, &child.comm, nullptr));
    check(child, kSmallAllReduce);
    EXPECT_NCCL(ncclCommDestroy(child.comm));
    // With the first ranks gone, the others must reach each other to learn of an abort.
    if (rank < 2) {
      EXPECT_NCCL(ncclCommDestroy(self.comm));
    }
    ready.pass(4);
    if (rank == 3) {
      EXPECT_NCCL(ncclCommAbort(self.comm));
    } else if (rank == 2) {
      const Buffer buffer(self, Bytes(4));
      expect_prompt(outcome_of(self, ncclRecv(buffer.data(), 1, ncclInt32, 3, self.comm, nullptr)),
                    ncclRemoteError, testing::ContainsRegex("rank 3 .*aborted"));
    }
    told.pass(4);
  }));
}

}  // namespace
}  // namespace riser::test
