// A job that loses a rank and takes a new one in.
#include <atomic>
#include <csignal>
#include <thread>

#include "tests/api/one_sided.hpp"
#include "tests/support/outcomes.hpp"

namespace riser::test {
namespace {

struct GrowNotice {
  ncclUniqueId id;
  std::atomic<bool> has_id;
  std::atomic<int> started;
};

void expect_working(TestRank self, ncclComm_t comm, int rank, int size) {
  self.comm = comm;
  EXPECT_NCCL(ncclCommUserRank(comm, &self.rank));
  EXPECT_NCCL(ncclCommCount(comm, &self.size));
  EXPECT_EQ(std::pair(self.rank, self.size), std::pair(rank, size));
  check_together(self, {{Kind::all_reduce, 100}}, false);
}

class Growing : public testing::TestWithParam<Cluster> {};

/// Of four processes, the last waits outside until rank 1 has been killed.
TEST_P(Growing, ReplacesARankThatWasKilled) {
  if (!GetParam().nodes.empty()) RISER_NEED_NETWORK();
  const auto notice = shared_with_children<GrowNotice>();
  EXPECT_TRUE(unjoined_ranks_pass(GetParam(), [&](TestRank& self, const ncclUniqueId& id) {
    if (self.rank == 3) {
      EXPECT_TRUE(eventually([&] { return notice->has_id.load(); }));
      EXPECT_NCCL(ncclCommGrow(nullptr, 3, &notice->id, 2, &self.comm, nullptr));
      return expect_working(self, self.comm, 2, 3);
    }
    EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size = 3, id, self.rank));
    ++notice->started;
    if (self.rank == 1) {
      EXPECT_TRUE(eventually([&] { return notice->started == 3; }));
      excuse_this_child();
      raise(SIGKILL);
    }
    const bool waits_for_signal = self.rank == 0 && GetParam().nodes.empty();
    expect_error(waits_for_signal ? outcome_of(self, await_signals(self, 1))
                                  : outcome_of(self, Case{Kind::all_reduce, 10}),
                 ncclRemoteError, "rank 1");
    EXPECT_NCCL(ncclCommRevoke(self.comm, NCCL_REVOKE_DEFAULT));
    EXPECT_NCCL(state_of(self.comm));
    expect_error(outcome_of(self, Case{Kind::all_reduce, 10}), ncclInvalidUsage, "was revoked");

    int lost = 1;
    ncclComm_t smaller = nullptr;
    EXPECT_NCCL(ncclCommShrink(self.comm, &lost, 1, &smaller, nullptr, NCCL_SHRINK_DEFAULT));
    EXPECT_NCCL(ncclCommDestroy(self.comm));
    if (self.rank == 2) {
      EXPECT_NCCL(ncclCommGetUniqueId(smaller, &notice->id));
      notice->has_id = true;
    }
    EXPECT_NCCL(
        ncclCommGrow(smaller, 3, self.rank == 2 ? &notice->id : nullptr, -1, &self.comm, nullptr));
    EXPECT_NCCL(ncclCommDestroy(smaller));
    expect_working(self, self.comm, self.rank / 2, 3);
  }));
}

const Environment kSilent{{"NCCL_DEBUG", "none"}};

INSTANTIATE_TEST_SUITE_P(
    All, Growing,
    testing::Values(Cluster{kHostRanks, 4, Spread::processes, kSilent},
                    Cluster{"p2p", 4, Spread::processes, kSilent},
                    Cluster{kHostRanks, 4, Spread::processes, kSilent, {0, 0, 1, 2}}),
    testing::PrintToStringParamName());

TEST(Grow, NamesBadArgumentsAndFindsTheIdByItself) {
  const auto notice = shared_with_children<GrowNotice>();
  const Cluster cluster{kHostRanks, 3, Spread::processes, kSilent};
  EXPECT_TRUE(unjoined_ranks_pass(cluster, [&](TestRank& self, const ncclUniqueId& id) {
    if (self.rank == 2) {
      expect_error(ncclCommGrow(nullptr, 3, nullptr, 2, &self.comm, nullptr), ncclInvalidArgument,
                   "uniqueId is null");
      EXPECT_TRUE(eventually([&] { return notice->has_id.load(); }));
      EXPECT_NCCL(ncclCommGrow(nullptr, 3, &notice->id, 2, &self.comm, nullptr));
      return expect_working(self, self.comm, 2, 3);
    }
    ncclComm_t parent = nullptr;
    EXPECT_NCCL(ncclCommInitRank(&parent, 2, id, self.rank));
    const auto grow = [&](int size, int rank) {
      return ncclCommGrow(parent, size, nullptr, rank, &self.comm, nullptr);
    };
    expect_error(grow(2, -1), ncclInvalidArgument, "nRanks is 2, but it must be from 3");
    expect_error(grow(3, self.rank), ncclInvalidArgument, "must give -1");
    expect_error(grow(3, -1), ncclInvalidUsage, "the existing ranks have 0");
    if (self.rank == 0) {
      EXPECT_NCCL(ncclCommGetUniqueId(parent, &notice->id));
      notice->has_id = true;
    }
    EXPECT_NCCL(grow(3, -1));
    expect_working(self, self.comm, self.rank, 3);
    expect_working(self, parent, self.rank, 2);
    EXPECT_NCCL(ncclCommDestroy(parent));
  }));
}

class Revoking : public testing::TestWithParam<Cluster> {};

TEST_P(Revoking, EndsARunningCallAndLeavesAParentToSplit) {
  const auto is_revoked = shared_with_children<std::atomic<bool>>();
  run_ranks(GetParam(), [&](TestRank& self) {
    expect_error(ncclCommRevoke(self.comm, 1), ncclInvalidArgument, "revokeFlags is 1");
    if (self.rank == 0) {
      const CheckedCall call(self, {Kind::all_reduce, 10});
      // A card's call returns at once, and a host rank's only when another thread has revoked.
      if (self.on_card) {
        EXPECT_NCCL(call.start());
      }
      const std::jthread revoker([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        EXPECT_NCCL(ncclCommRevoke(self.comm, NCCL_REVOKE_DEFAULT));
        *is_revoked = true;
      });
      if (!self.on_card) expect_error(call.start(), ncclInvalidUsage, "was revoked");
    } else {
      EXPECT_TRUE(eventually([&] { return is_revoked->load(); }));
      EXPECT_NCCL(ncclCommRevoke(self.comm, NCCL_REVOKE_DEFAULT));
    }
    EXPECT_NCCL(self.finish());
    expect_error(ncclCommRevoke(self.comm, 0), ncclInvalidArgument, "already been revoked");
    expect_error(ncclCommFinalize(self.comm), ncclInvalidUsage, "destroy it without finalising");
    ncclComm_t child = nullptr;
    EXPECT_NCCL(ncclCommSplit(self.comm, self.rank / 2, -self.rank, &child, nullptr));
    expect_working(self, child, self.rank == 0 ? 1 : 0, self.rank < 2 ? 2 : 1);
    EXPECT_NCCL(ncclCommDestroy(child));
  });
}

INSTANTIATE_TEST_SUITE_P(All, Revoking,
                         testing::Values(Cluster{kHostRanks, 3, Spread::processes, kSilent},
                                         Cluster{"no-p2p", 3, Spread::threads, kSilent}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
