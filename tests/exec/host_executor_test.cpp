#include <gmock/gmock.h>

#include "comm/group.hpp"
#include "exec/host/drive.hpp"

namespace riser {
namespace {

/// Two host ranks with an allreduce enqueued on each.
class HostExecutors : public testing::Test {
 protected:
  void SetUp() override {
    for (int rank = 0; rank < 2; ++rank) {
      buffers_[rank].assign(500'000, rank + 1);
      int* data = buffers_[rank].data();
      const Job job = ranks_[rank]->dispatcher().prepare(
          {Collective::all_reduce, data, data, 500'000, DataType::int32});

      executor(rank).enqueue(job);
    }
  }

  void TearDown() override {
    for (const auto& buffer : buffers_) EXPECT_THAT(buffer, testing::Each(3));
  }

  HostExecutor& executor(int rank) { return *ranks_[rank]->dispatcher().host_executor(); }

 private:
  std::vector<std::shared_ptr<Rank>> ranks_ =
      create_all_ranks(std::array<std::optional<int>, 2>{}, Settings{});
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
  EXPECT_TRUE(drive(std::array{&executor(0)}, [&] { executor(1).advance(); }));
  EXPECT_TRUE(drive(std::array{&executor(1)}));
}

}  // namespace
}  // namespace riser
