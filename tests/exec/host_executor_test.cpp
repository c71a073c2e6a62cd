#include <gmock/gmock.h>
#include <sched.h>

#include <cstring>
#include <numeric>
#include <thread>

#include "comm/group.hpp"
#include "exec/host/host_executor.hpp"

namespace riser {
namespace {

/// Two host ranks with an allreduce enqueued on each.
class HostExecutors : public testing::Test {
 protected:
  void SetUp() override {
    for (int rank = 0; rank < 2; ++rank) {
      buffers_[rank].assign(500'000, rank + 1);
      int* data = buffers_[rank].data();
      const Job job =
          ranks_[rank]->prepare({Collective::all_reduce, data, data, 500'000, DataType::int32});

      tickets[rank] = executor(rank).submit(job, nullptr);
    }
  }

  void TearDown() override {
    for (const auto& buffer : buffers_) EXPECT_THAT(buffer, testing::Each(3));
  }

  HostExecutor& executor(int rank) { return static_cast<HostExecutor&>(ranks_[rank]->executor()); }

  std::array<Ticket, 2> tickets{};

 private:
  std::vector<std::shared_ptr<Comm>> ranks_ =
      create_all_comms(std::array<std::optional<int>, 2>{}, Settings{});
  std::array<std::vector<int>, 2> buffers_;
};

TEST_F(HostExecutors, ReturnWhenTheyWouldHaveToWait) {
  EXPECT_TRUE(executor(0).advance());
  EXPECT_FALSE(executor(0).advance());
  EXPECT_FALSE(executor(0).idle());
  while (!executor(0).idle() || !executor(1).idle()) {
    const bool peer_moved = executor(1).advance();
    ASSERT_TRUE(executor(0).advance() || peer_moved);
  }
}

TEST_F(HostExecutors, LetAnIdleHookMakeTheProgressThatTheyWaitFor) {
  EXPECT_TRUE(executor(0).wait([&] {
    executor(1).advance();
    return true;
  }));
  EXPECT_TRUE(executor(1).wait());
}

TEST_F(HostExecutors, GoOnAfterAHookHasEndedTheWait) {
  EXPECT_TRUE(executor(0).wait([] { return false; }));
  EXPECT_FALSE(executor(0).test(tickets[0]));
  EXPECT_TRUE(executor(0).wait(std::array<Executor*, 2>{&executor(0), &executor(1)}, {}));
  for (int rank = 0; rank < 2; ++rank) EXPECT_TRUE(executor(rank).test(tickets[rank]));
}

TEST_F(HostExecutors, FindAPeerThatLastWaitedOnTheirCpu) {
  std::jthread([&] {
    cpu_set_t one_cpu;
    CPU_ZERO(&one_cpu);
    CPU_SET(sched_getcpu(), &one_cpu);
    ASSERT_EQ(sched_setaffinity(0, sizeof one_cpu, &one_cpu), 0);
    executor(0).advance();
    EXPECT_FALSE(executor(0).look_for_peer_on_this_cpu());
    executor(1).advance();
    EXPECT_TRUE(executor(1).look_for_peer_on_this_cpu());
    EXPECT_FALSE(executor(1).may_poll());
  }).join();
  EXPECT_TRUE(executor(0).wait(std::array<Executor*, 2>{&executor(0), &executor(1)}, {}));
}

/// Each rank has a thread, the input is misaligned, and every call has other data.
void check_broadcasts(std::size_t bytes, std::uint32_t calls) {
  const auto ranks = create_all_comms(std::array<std::optional<int>, 2>{}, Settings{});
  const auto run = [&](int rank) {
    Comm& comm = *ranks[rank];
    std::vector<std::uint32_t> numbers(bytes / 4 + 2);
    const auto input = std::as_bytes(std::span(numbers)).subspan(3, bytes);
    std::vector<std::byte> output(bytes);
    for (std::uint32_t call = 0; call < calls; ++call) {
      std::iota(numbers.begin(), numbers.end(), call << 24);
      comm.executor().submit(comm.prepare({Collective::broadcast, input.data(), output.data(),
                                           bytes, DataType::uint8}),
                             nullptr);
      ASSERT_TRUE(comm.executor().wait());
      EXPECT_EQ(std::memcmp(output.data(), input.data(), bytes), 0) << bytes << ", call " << call;
    }
  };
  const std::jthread reader(run, 1);
  run(0);
}

/// Whatever the clock says, the first trial streams some of a queue's first 32 chunks.
TEST(HostSender, DeliversChunksHoweverItStoresThem) {
  constexpr std::size_t kSlot = kHostGeometry.slot_bytes;
  check_broadcasts(kSlot - 77, 32);      // Every chunk has a ragged end.
  check_broadcasts(128 * kSlot + 7, 2);  // The last lies in its flag's line.
}

}  // namespace
}  // namespace riser
