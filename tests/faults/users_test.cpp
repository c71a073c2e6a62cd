// Ranks of different users on one node, as in containers that share the host's network.
#include "tests/faults/support.hpp"

namespace riser::test {
namespace {

constexpr uid_t kOtherUser = 65534;

bool become_other_user() { return setresuid(kOtherUser, kOtherUser, kOtherUser) == 0; }

class Users : public FaultTest {
 protected:
  void SetUp() override {
    if (!children_pass(1, {}, [](int) { _exit(become_other_user() ? 0 : 1); }))
      GTEST_SKIP() << "only root can become another user";
  }

  static void run_with_other_user_on(int other, const std::function<void(TestRank&)>& body) {
    EXPECT_TRUE(unjoined_ranks_pass(cluster(2), [&](TestRank& self, const ncclUniqueId& id) {
      ASSERT_TRUE(self.rank != other || become_other_user());
      EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, id, self.rank));
      body(self);
    }));
  }
};

TEST_P(Users, JoinAndSplitWithOneSecretId) {
  for (const int other : {0, 1}) {
    run_with_other_user_on(other, [](TestRank& self) {
      TestRank child = self;
      EXPECT_NCCL(ncclCommSplit(self.comm, 0, 0, &child.comm, nullptr));
      check(child, kAllReduce);
      EXPECT_NCCL(ncclCommDestroy(child.comm));
      check(self, kAllReduce);
    });
  }
}

/// /proc shows another user's process as having exited with 0, however it ended.
TEST_P(Users, NeverTakeAKillForACleanExit) {
  const Rendezvous all_ready;
  run_with_other_user_on(1, [&](TestRank& self) {
    check(self, kAllReduce);
    all_ready.pass(self.size);
    if (self.rank == 0) return end_by(SIGKILL);
    expect_prompt(receive_from(self, 0), ncclRemoteError,
                  testing::ContainsRegex("rank 0 .*was killed"));
  });
}

RISER_ON_HOST_AND_CARDS(Users);

}  // namespace
}  // namespace riser::test
