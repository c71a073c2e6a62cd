#include "exec/host/single_copy.hpp"

#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <thread>

#include "comm/group.hpp"
#include "exec/host/host_executor.hpp"
#include "tests/support/processes.hpp"

namespace riser {
namespace {

constexpr std::size_t kCount = SingleCopy::kLeastBytes / sizeof(int) + 5;
constexpr int kTrialCalls = CopyTrials::kQueueTurns + CopyTrials::kSingleTurns;

/// As a container's filter does, for the calling thread.
void forbid_reading_other_processes() {
  std::array<sock_filter, 4> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{code.size(), code.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

/// One rank's call that only moves data, with other values each time. The root is rank 1.
class Move {
 public:
  Move(Comm& comm, Collective collective, bool in_place, int number, std::size_t count = kCount)
      : comm_(comm),
        shape_(shape_of(collective)),
        number_(number),
        count_(count),
        memory_((2 * comm.size() + 1) * count, -1) {
    int* input = in_place ? output() + shape_.in_place_shift(comm.rank()) * std::ptrdiff_t(count)
                          : memory_.data();
    for (std::size_t at = 0; at < shape_.input_blocks(comm.size(), comm.rank() == 1) * count; ++at)
      input[at] = value(comm.rank(), at);
    executor().submit(
        comm.prepare({collective, input, output(), count, DataType::int32, ReduceOp::sum, 1}),
        nullptr);
  }

  [[nodiscard]] HostExecutor& executor() const {
    return static_cast<HostExecutor&>(comm_.executor());
  }
  [[nodiscard]] int* output() { return &memory_[comm_.size() * count_]; }

  void verify() {
    const std::size_t first = shape_.splits_input() ? comm_.rank() * count_ : 0;
    for (std::size_t at = 0; at < shape_.output_blocks(comm_.size(), comm_.rank() == 1) * count_;
         ++at) {
      const int sender = shape_.splits_output() ? static_cast<int>(at / count_) : 1;
      ASSERT_EQ(output()[at], value(sender, first + at % count_))
          << "call " << number_ << " at " << at;
    }
  }

 private:
  [[nodiscard]] int value(int rank, std::size_t at) const {
    return static_cast<int>(at) * 100 + number_ * 4 + rank;
  }

  Comm& comm_;
  Shape shape_;
  int number_;
  std::size_t count_;
  std::vector<int> memory_;
};

/// Three ranks on threads go through a whole trial of each collective. The first few are in place.
void check_moves(int in_place, std::optional<int> forbidden_rank, Collective first) {
  Settings settings;
  settings.algorithm = Algorithm::oneshot;
  const auto ranks = create_all_comms(std::array<std::optional<int>, 3>{}, settings);
  std::vector<std::jthread> threads;
  threads.reserve(ranks.size());
  for (const auto& comm : ranks) {
    threads.emplace_back([&, comm] {
      if (comm->rank() == forbidden_rank) forbid_reading_other_processes();
      using enum Collective;
      for (const Collective collective :
           {first, broadcast, gather, scatter, all_gather, all_to_all}) {
        for (int call = 0; call <= kTrialCalls; ++call) {
          Move move(*comm, collective, comm->rank() < in_place, call);
          ASSERT_TRUE(move.executor().wait());
          move.verify();
        }
      }
    });
  }
}

TEST(SingleCopy, MovesTheSameBytesAsTheQueues) {
  for (const int in_place : {0, 1, 3}) check_moves(in_place, std::nullopt, Collective::broadcast);
}

TEST(SingleCopy, FallsBackInTheMiddleOfACallIfOneReaderIsForbidden) {
  for (const Collective first : {Collective::broadcast, Collective::all_to_all})
    check_moves(0, 2, first);
}

/// Two ranks on this thread, at the first broadcast that they try as a single copy.
class FirstSingleCopy : public testing::Test {
 protected:
  /// It is several pieces long.
  static constexpr std::size_t kLargeCount = (5 << 20) / sizeof(int);

  void SetUp() override {
    for (std::uint32_t call = 0; call <= CopyTrials::kQueueTurns; ++call) {
      reader.emplace(*ranks[0], Collective::broadcast, true, call, kLargeCount);
      root.emplace(*ranks[1], Collective::broadcast, true, call, kLargeCount);
      if (call != CopyTrials::kQueueTurns) {
        ASSERT_TRUE(finish());
      }
    }
    root->executor().advance();
  }

  bool finish() {
    return root->executor().wait(std::array<Executor*, 2>{&reader->executor(), &root->executor()},
                                 {});
  }

  std::vector<std::shared_ptr<Comm>> ranks =
      create_all_comms(std::array<std::optional<int>, 2>{}, Settings{});
  std::optional<Move> reader;
  std::optional<Move> root;
};

TEST_F(FirstSingleCopy, ArrivesWhileTheRootDoesNothing) {
  while (reader->executor().advance()) continue;
  reader->verify();
  EXPECT_FALSE(reader->executor().idle()) << "the root has yet to conclude";
  EXPECT_TRUE(finish());
}

TEST_F(FirstSingleCopy, FailsAReaderWhoseRootGaveUp) {
  ranks[1]->abort();
  EXPECT_FALSE(root->executor().wait());
  EXPECT_FALSE(reader->executor().wait());
  EXPECT_THAT(ranks[0]->failure().value().what(), testing::ContainsRegex("rank 1 .*aborted"));
}

TEST(CopyTrials, FavourTheWayWithTheLeastCostOfEachTrial) {
  CopyTrials trials;
  for (const bool single_is_faster : {true, false, true}) {
    for (std::uint32_t call = 0; call < CopyTrials::kPeriod; ++call) {
      const std::optional<bool> is_single = trials.next_is_single();
      ASSERT_EQ(is_single.has_value(), call < kTrialCalls);
      const float disturbance = call % 3 == 0 ? 100 : 0;
      if (is_single)
        trials.record(*is_single, *is_single == single_is_faster ? 1 + disturbance : 2);
    }
    EXPECT_EQ(trials.favour_single(), single_is_faster);
  }
}

}  // namespace
}  // namespace riser
