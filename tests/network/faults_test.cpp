// What goes wrong once a communicator runs over wires, and between nodes.
#include <nlohmann/json.hpp>

#include "tests/faults/support.hpp"
#include "tests/support/network.hpp"

namespace riser::test {
namespace {

using testing::ContainsRegex;

ncclResult_t send_to(const TestRank& self, int peer) {
  const Buffer buffer(self, kWord);
  return outcome_of(self, ncclSend(buffer.data(), 1, ncclInt32, peer, self.comm, self.stream));
}

std::string process_of(int rank) { return rank_name(rank) + ".process [0-9]+. "; }

Cluster in_nodes(const std::string& rig, const std::vector<int>& nodes, Environment extra = {},
                 Addressing addressing = Addressing::ipv4) {
  extra.try_emplace("NCCL_DEBUG", "none");
  return {rig, static_cast<int>(nodes.size()), Spread::processes, extra, nodes, addressing};
}

/// Replaces a rank's communicator by one without these ranks, and checks that.
void shrink_and_go_on(TestRank& self, std::vector<int> lost) {
  ncclComm_t child = nullptr;
  EXPECT_NCCL(ncclCommShrink(self.comm, lost.data(), static_cast<int>(lost.size()), &child, nullptr,
                             NCCL_SHRINK_ABORT));
  EXPECT_NCCL(ncclCommAbort(std::exchange(self.comm, child)));
  self.size -= static_cast<int>(lost.size());
  self.rank -= static_cast<int>(std::ranges::count_if(lost, [&](int r) { return r < self.rank; }));
  check(self, kAllReduce);
}

/// Four ranks, every pair of which has a wire, or in nodes of two, one and one.
class WireFaults : public testing::TestWithParam<Cluster> {
 protected:
  void SetUp() override {
    if (!GetParam().nodes.empty()) RISER_NEED_NETWORK();
  }
};

TEST_P(WireFaults, AMismatchIsSpelledOutOnEveryRank) {
  const auto from = [](int root) {
    return Case{.kind = Kind::broadcast, .count = 9, .root = root};
  };
  const std::array<std::tuple<Case, Case, const char*, const char*>, 3> pairs{{
      {{Kind::all_reduce, 40'960}, {Kind::all_reduce, 40'958}, "count 40960", "count 40958"},
      {kAllReduce, {Kind::all_reduce, 0}, "count 1000", "count 0"},
      {from(3), from(0), "root 3", "root 0"},  // Nobody sends.
  }};
  run_ranks(GetParam(), [&](TestRank& world) {
    for (const auto& [usual, odd, usual_text, odd_text] : pairs) {
      SCOPED_TRACE(odd_text);
      TestRank self = world;
      EXPECT_NCCL(ncclCommSplit(world.comm, 0, 0, &self.comm, nullptr));
      const CheckedCall call(self, self.rank == 3 ? odd : usual);
      const ncclResult_t outcome = outcome_of(self, call.start());
      if (self.rank != 3) {
        EXPECT_EQ(outcome, ncclInvalidUsage) << last_error();
      }
      expect_prompt(eventual_error_of(self.comm), ncclInvalidUsage,
                    AllOf(ContainsRegex(std::string("rank [012] is in [^)]*") + usual_text),
                          ContainsRegex(std::string("rank 3 is in [^)]*") + odd_text)));
      EXPECT_NCCL(ncclCommDestroy(self.comm));
    }
  });
}

/// Across nodes, rank 0 leads its node and has a successor, and rank 2 has neither.
TEST_P(WireFaults, AKilledRankIsNamedByAllAndTheRestShrink) {
  for (const int victim : {0, 2}) {
    const Rendezvous ready;
    const Rendezvous noticed;
    run_ranks(GetParam(), [&](TestRank& self) {
      check(self, kAllReduce);
      ready.pass(self.size);
      if (self.rank == victim) return end_by(SIGKILL);
      const bool idle = self.rank == 3 && kernel_keeps_exit_status();
      expect_prompt(idle ? eventual_error_of(self.comm) : receive_from(self, victim),
                    ncclRemoteError,
                    ContainsRegex(process_of(victim) + "(has exited or )?was killed"));
      noticed.pass(self.size - 1);
      shrink_and_go_on(self, {victim});
    });
  }
}

TEST_P(WireFaults, ARankThatLeavesFailsOnlyTheCallsThatNeedIt) {
  const std::map<std::string, std::function<void(TestRank&)>> ways{
      {"has left", [](TestRank& self) { ncclCommDestroy(self.comm); }},
      {"aborted", [](TestRank& self) { ncclCommAbort(self.comm); }},
      {"has exited", [](TestRank&) { std::exit(3); }},  // NOLINT(concurrency-mt-unsafe)
  };
  for (const auto& way : ways) {
    const Rendezvous all_done;
    const Rendezvous received;
    run_ranks(GetParam(), [&](TestRank& self) {
      check(self, kAllReduce);
      all_done.pass(self.size);
      if (self.rank % 2 == 0) {
        excuse_this_child();
        way.second(self);
        _exit(0);
      }
      std::this_thread::sleep_for(700ms);  // Saving a checkpoint.
      EXPECT_NCCL(self.rank == 1 ? send_to(self, 3) : receive_from(self, 1));
      received.pass(2);
      const int gone = self.rank == 1 ? 2 : 0;
      expect_prompt(receive_from(self, gone), ncclRemoteError,
                    ContainsRegex(process_of(gone) + way.first));
    });
  }
}

TEST_P(WireFaults, AnAbortEndsAWaitingCallAndIsNamed) {
  const Rendezvous ready;
  run_ranks(GetParam(), [&](TestRank& self) {
    ready.pass(self.size);
    if (self.rank != 2) {
      return expect_prompt(receive_from(self, self.rank == 3 ? 2 : 3), ncclRemoteError,
                           ContainsRegex(process_of(2) + "aborted"));
    }
    const Buffer buffer(self, kWord);
    ncclComm_t comm = std::exchange(self.comm, nullptr);
    const std::jthread aborter([&] {
      std::this_thread::sleep_for(200ms);
      EXPECT_NCCL(ncclCommAbort(comm));
    });
    const ncclResult_t result = ncclRecv(buffer.data(), 1, ncclInt32, 0, comm, self.stream);
    if (self.on_card) {
      EXPECT_HIP(hipStreamSynchronize(self.stream));
    } else {
      EXPECT_NE(result, ncclSuccess);
    }
  });
}

std::vector<Cluster> wirings() {
  std::vector<Cluster> all;
  for (const char* rig : {kHostRanks, "p2p"}) {
    // The guest of scripts/rxe-vm has the devices.
    if (secure_getenv("RXE_VM") != nullptr) {
      all.push_back(
          {rig, 4, Spread::processes, {{"RISER_TRANSPORT", "verbs"}, {"NCCL_DEBUG", "none"}}});
    } else {
      all.push_back(in_nodes(rig, {0, 0, 1, 2}));
    }
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(All, WireFaults, testing::ValuesIn(wirings()),
                         testing::PrintToStringParamName());

class NodeFaults : public testing::Test {
 protected:
  void SetUp() override { RISER_NEED_NETWORK(); }
};

/// These wait for seconds.
using NodeFaultsSweep = NodeFaults;

TEST_F(NodeFaults, AWholeNodeThatIsKilledIsNamedDespiteMisleadingAddresses) {
  const Rendezvous ready;
  const Rendezvous noticed;
  run_ranks(in_nodes(kHostRanks, {0, 1, 0, 2}, {}, Addressing::misleading), [&](TestRank& self) {
    check(self, kAllReduce);
    ready.pass(self.size);
    if (self.node == 0) return end_by(SIGKILL);
    expect_prompt(eventual_error_of(self.comm), ncclRemoteError,
                  ContainsRegex("rank [02] .process [0-9]+. (has exited or )?was killed"));
    noticed.pass(2);
    shrink_and_go_on(self, {0, 2});
  });
}

/// The two that stay are no neighbours, and each of the others leaves as its own neighbours do.
TEST_F(NodeFaults, NodesThatLeaveTogetherAlarmNobodyAndFaultsAreStillFound) {
  const Rendezvous ready;
  const Rendezvous left;
  const Rendezvous unharmed;
  run_ranks(in_nodes(kHostRanks, {0, 0, 1, 2, 3, 4, 5, 5, 6, 7}), [&](TestRank& self) {
    check(self, kAllReduce);
    ready.pass(self.size);
    if (self.rank != 3 && self.rank != 8) {
      EXPECT_NCCL(ncclCommDestroy(std::exchange(self.comm, nullptr)));
      return left.arrive();
    }
    left.await(self.size - 2);
    std::this_thread::sleep_for(1s);
    EXPECT_NCCL(self.rank == 3 ? send_to(self, 8) : receive_from(self, 3));
    unharmed.pass(2);
    if (self.rank == 8) return end_by(SIGKILL);
    expect_prompt(eventual_error_of(self.comm), ncclRemoteError,
                  ContainsRegex("^[A-Za-z: ]*" + process_of(8) + "has exited or was killed"));
  });
}

TEST_F(NodeFaults, ARankThatEndsSilentlyJustBeforeItsNeighbourLeavesAlarmsNobody) {
  const Rendezvous ready;
  const auto first = shared_with_children<std::atomic<int>>();
  run_ranks(in_nodes(kHostRanks, {0, 1, 1}), [&](TestRank& self) {
    check(self, kAllReduce);
    if (self.rank == 2) *first = getpid();
    ready.pass(self.size);
    if (self.rank == 2) _exit(0);
    if (self.rank == 1) {
      EXPECT_TRUE(eventually([&] { return kill(*first, 0) != 0; }));
      return;
    }
    std::this_thread::sleep_for(1500ms);
    EXPECT_NCCL(state_of(self.comm));
    expect_prompt(receive_from(self, 2), ncclRemoteError,
                  ContainsRegex(process_of(2) + "has exited"));
  });
}

TEST_F(NodeFaults, UpdatesGetPastFrozenNodesAndFrozenLeaders) {
  const Rendezvous ready;
  run_ranks(in_nodes(kHostRanks, {0, 0, 1, 2, 2, 3}), [&](TestRank& self) {
    check(self, kAllReduce);
    ready.pass(self.size);
    if (self.rank != 1 && self.rank != 4) return end_by(SIGSTOP);
    // Nothing is sent, so only the status tables can tell.
    const Buffer buffer(self, kWord);
    ncclBroadcast(buffer.data(), buffer.data(), 0, self.rank == 1 ? ncclInt32 : ncclFloat, 0,
                  self.comm, self.stream);
    expect_prompt(eventual_error_of(self.comm), ncclInvalidUsage,
                  AllOf(HasSubstr("count 0, int32"), HasSubstr("count 0, float")));
  });
}

TEST_F(NodeFaultsSweep, AFrozenNodeIsOnlyATimeoutAndOneThatThawsAccusesNobody) {
  const Rendezvous ready;
  const auto frozen = shared_with_children<std::atomic<int>>();
  run_ranks(in_nodes(kHostRanks, {0, 1, 2}, {{"RISER_TIMEOUT", "10"}}), [&](TestRank& self) {
    check(self, {Kind::broadcast, 5});
    if (self.rank == 1) *frozen = getpid();
    ready.pass(self.size);
    if (self.rank == 1) {
      std::this_thread::sleep_for(1s);  // Its call is sent to the other nodes meanwhile.
      kill(getpid(), SIGSTOP);
    } else if (self.rank == 0) {
      EXPECT_EQ(receive_from(self, 1), ncclRemoteError);
      EXPECT_THAT(
          last_error(),
          ContainsRegex("waited 10 s .*" + process_of(1) +
                        "has been frozen for [0-9]+ s, and its last known call was broadcast"));
      kill(*frozen, SIGCONT);
      return;
    }
    if (self.rank == 1) std::this_thread::sleep_for(1s);
    ready.pass(self.size + 2);
    EXPECT_NCCL(self.rank == 1 ? send_to(self, 2) : receive_from(self, 1));
  });
}

TEST_F(NodeFaultsSweep, ACutLinkIsNamedOnBothSidesAndEachShrinks) {
  const Rendezvous ready;
  const Rendezvous cut;
  const Rendezvous noticed;
  run_ranks(in_nodes("p2p", {0, 1, 2, 0}, {}, Addressing::ipv6), [&](TestRank& self) {
    check(self, kAllReduce);
    ready.pass(self.size);
    if (self.rank == 0) self.network->cut(0);
    cut.pass(self.size);
    const bool apart = self.node == 0;
    expect_prompt(
        self.rank == 1 ? receive_from(self, 3) : eventual_error_of(self.comm), ncclRemoteError,
        // The rank that receives may hear first from its own connection.
        ContainsRegex(
            std::string(apart ? "rank [12]" : "rank [03]") +
            (self.rank == 1 ? "" : " .process [0-9]+. cannot be reached: its node, fd77:")));
    noticed.pass(self.size);
    shrink_and_go_on(self, apart ? std::vector{1, 2} : std::vector{0, 3});
  });
}

TEST_F(NodeFaultsSweep, LossAndAShortCutAlarmNobodyAndIdlingIsCheap) {
  const Rendezvous ready;
  run_ranks(in_nodes(kHostRanks, {0, 1, 1}), [&](TestRank& self) {
    check(self, kAllReduce);
    ready.pass(self.size);
    const double cpu = cpu_seconds();
    const double start = now_seconds();
    if (self.rank == 1) {
      self.network->cut(1);
      std::this_thread::sleep_for(3500ms);
      self.network->mend(1);
      self.network->lose(1, 0.05);
    }
    std::this_thread::sleep_for(self.rank == 1 ? 5500ms : 9000ms);
    EXPECT_LT(cpu_seconds() - cpu, 0.05 * (now_seconds() - start));
    TestRank child = self;
    EXPECT_NCCL(ncclCommSplit(self.comm, 0, 0, &child.comm, nullptr));
    check(child, kAllReduce);
    EXPECT_NCCL(ncclCommDestroy(child.comm));
    check(self, kAllReduce);
  });
}

TEST_F(NodeFaults, RiserStatusShowsTheRanksOfOtherNodes) {
  const Rendezvous ready;
  run_ranks(in_nodes(kHostRanks, {0, 1, 2}), [&](TestRank& self) {
    check(self, kAllReduce);
    if (self.rank != 0) excuse_this_child();
    ready.pass(self.size);
    if (self.rank == 2) return end_by(SIGSTOP);
    if (self.rank == 1) return static_cast<void>(receive_from(self, 2));
    const std::string command = "'" RISER_CLI "' status " + std::to_string(getpid());
    nlohmann::json ranks;
    ASSERT_TRUE(eventually([&] {
      std::this_thread::sleep_for(300ms);
      ranks = nlohmann::json::parse(
          self.network->run(0, command + " --json"))["communicators"][0]["ranks"];
      return ranks[2]["state"] == "frozen" && ranks[1]["state"] == "running" &&
             !ranks[1]["waits"].empty();
    })) << ranks;
    EXPECT_EQ(ranks[0]["machine"], nullptr);
    EXPECT_EQ(ranks[1]["machine"], self.network->address(1));
    EXPECT_EQ(ranks[1]["waits"][0]["ranks"], nlohmann::json::array({2}));
    EXPECT_THAT(self.network->run(0, command),
                AllOf(ContainsRegex("rank 2: frozen .process [0-9]+ on 10.77.0.3, host"),
                      HasSubstr("for rank 2 in recv(count 1, int32) from rank 2, call 1")));
  });
}

}  // namespace
}  // namespace riser::test
