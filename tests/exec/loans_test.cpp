#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "comm/group.hpp"
#include "exec/host/host_executor.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"
#include "transports/host/heap.hpp"

namespace riser {
namespace {

/// Rank 0 has run as far as it can in a broadcast that would fit its queue.
class Lending : public testing::Test {
 protected:
  static constexpr std::size_t kCount = 20'000;

  void SetUp() override {
    std::ranges::fill(input, 1);
    heap::offer(input.data());
    for (int rank = 0; rank < 2; ++rank) {
      executor(rank).submit(ranks[rank]->prepare({Collective::broadcast, input.data(),
                                                  outputs[rank].data(), kCount, DataType::int32}),
                            nullptr);
    }
    executor(0).advance();
  }

  void TearDown() override {
    for (void* buffer : {spacer, static_cast<void*>(input.data())})
      EXPECT_TRUE(heap::release(buffer));
  }

  HostExecutor& executor(int rank) { return static_cast<HostExecutor&>(ranks[rank]->executor()); }

  std::vector<std::shared_ptr<Comm>> ranks =
      create_all_comms(std::array<std::optional<int>, 2>{}, Settings{});
  void* spacer = heap::allocate(3 << 20);
  std::span<int> input{static_cast<int*>(heap::allocate(kCount * sizeof(int))), kCount};
  std::vector<std::vector<int>> outputs{2, std::vector<int>(kCount)};
};

TEST_F(Lending, StagesNothingAndLastsUntilThePeerHasRead) {
  EXPECT_FALSE(executor(0).idle());
  std::ranges::fill(input, 2);
  EXPECT_TRUE(executor(0).wait(std::array<Executor*, 2>{&executor(1), &executor(0)}, {}));
  EXPECT_THAT(outputs[0], testing::Each(1));
  EXPECT_THAT(outputs[1], testing::Each(2));
}

TEST_F(Lending, FailsAReaderThatComesAfterTheLenderGaveUp) {
  ranks[0]->abort();
  EXPECT_EQ(executor(0).loans().revocation(), 1) << "before the lender's thread has noticed";
  EXPECT_FALSE(executor(0).wait());
  EXPECT_FALSE(executor(1).wait());
  EXPECT_THAT(ranks[1]->failure().value().what(), testing::ContainsRegex("rank 0 .*aborted"));
}

TEST(Heap, GivesBackPagesAndUsesTheirPlaceAgain) {
  const auto file = heap::file();
  const auto pages = [&] {
    struct stat status{};
    fstat(file->get(), &status);
    return status.st_blocks;
  };
  const auto before = pages();
  auto* first = static_cast<char*>(heap::allocate(100'000));
  void* second = heap::allocate(1);
  first[99'999] = 1;
  EXPECT_GT(pages(), before);
  EXPECT_FALSE(heap::offset_if_offered(first));
  heap::offer(first + 5);
  const std::uint64_t offset = heap::offset_if_offered(first + 7).value() - 7;
  EXPECT_FALSE(heap::offset_if_offered(second));
  EXPECT_TRUE(heap::release(first));
  EXPECT_FALSE(heap::release(first));
  EXPECT_EQ(pages(), before);

  auto* third = static_cast<char*>(heap::allocate(100'000));
  heap::offer(third);
  EXPECT_EQ(heap::offset_if_offered(third), offset);
  EXPECT_EQ(third[99'999], 0);
  EXPECT_TRUE(heap::release(second) && heap::release(third));
}

TEST(Heap, IsNotInheritedOrHarmedByAForkedChild) {
  auto* buffer = static_cast<int*>(heap::allocate(sizeof(int)));
  *buffer = 7;
  EXPECT_TRUE(test::children_pass(1, {}, [&](int) {
    EXPECT_NE(msync(buffer, 1, MS_ASYNC), 0) << "it is mapped";
    EXPECT_FALSE(heap::release(buffer));
    *static_cast<int*>(heap::allocate(sizeof(int))) = 8;
  }));
  EXPECT_EQ(*buffer, 7);
  EXPECT_TRUE(heap::release(buffer));
}

TEST(Heap, NamesALimitOnFileSizes) {
  test::in_child({}, [] {
    const rlimit limit{1 << 20, 1 << 20};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_THAT([] { heap::allocate(2 << 20); }, test::FailsWith(ErrorCode::system, "ulimit -f"));
  });
}

}  // namespace
}  // namespace riser
