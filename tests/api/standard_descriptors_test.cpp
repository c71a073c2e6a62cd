// A program that has closed its standard streams may still read and print there.
#include <fcntl.h>

#include "tests/faults/support.hpp"

namespace riser::test {
namespace {

constexpr std::array kStandard{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};

void close_standard_descriptors() {
  for (const int number : kStandard) close(number);
}

/// Says whether all three still behave as closed.
bool nothing_takes_a_print() {
  return std::ranges::all_of(kStandard, [](int number) {
    char letter = 'x';
    return write(number, &letter, 1) < 0 && errno == EBADF && read(number, &letter, 1) < 0 &&
           errno == EBADF;
  });
}

class ClosedStandardDescriptors : public testing::TestWithParam<Cluster> {};

TEST_P(ClosedStandardDescriptors, AreTakenByNoStageOfAJob) {
  if (kSanitized) GTEST_SKIP() << "sanitizers open descriptors of their own";
  const Cluster& cluster = GetParam();
  const auto id = shared_with_children<ncclUniqueId>();
  const Rendezvous made;
  const Rendezvous started;
  const Rendezvous closed_again;
  EXPECT_TRUE(children_pass(cluster.ranks, cluster.environment(), [&](int rank) {
    TestRank self = take_card(cluster, rank);
    close_standard_descriptors();
    std::atomic<bool> taken{false};
    std::jthread printer([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::yield()) {
        if (!nothing_takes_a_print()) taken = true;
      }
    });
    const Buffer early(self, Bytes(4096));
    if (rank == 0) {
      EXPECT_NCCL(ncclGetUniqueId(id.get()));
    }
    made.pass(cluster.ranks);
    EXPECT_NCCL(ncclCommInitRank(&self.comm, self.size, *id, rank));
    check(self, {Kind::all_reduce, 1000});
    EXPECT_TRUE(nothing_takes_a_print());

    // As a program does that detaches itself after its start.
    started.pass(cluster.ranks);
    close_standard_descriptors();
    closed_again.pass(cluster.ranks);
    check(self, {Kind::all_to_all, 1000});
    TestRank child = self;
    EXPECT_NCCL(ncclCommSplit(self.comm, 0, rank, &child.comm, nullptr));
    check(child, {Kind::all_reduce, 1000});
    EXPECT_TRUE(nothing_takes_a_print());
    EXPECT_NCCL(ncclCommDestroy(child.comm));
    EXPECT_NCCL(ncclCommDestroy(self.comm));
    EXPECT_FALSE(taken);
  }));
}

INSTANTIATE_TEST_SUITE_P(
    All, ClosedStandardDescriptors,
    testing::Values(Cluster{kHostRanks, 2, Spread::processes}, Cluster{"p2p", 2, Spread::processes},
                    Cluster{kHostRanks, 2, Spread::processes, {{"RISER_TRANSPORT", "tcp"}}}),
    testing::PrintToStringParamName());

TEST(StandardDescriptors, ThatWereClosedAreClosedInAProgramThatTheRankStarts) {
  in_child({{"RISER_DEVICE", "host"}}, [] {
    close(STDIN_FILENO);
    ncclComm_t comm = nullptr;
    EXPECT_NCCL(ncclCommInitAll(&comm, 1, nullptr));
    EXPECT_EQ(fcntl(STDIN_FILENO, F_GETFD), FD_CLOEXEC);
    EXPECT_NCCL(ncclCommDestroy(comm));
  });
}

}  // namespace
}  // namespace riser::test
