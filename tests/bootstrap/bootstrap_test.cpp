#include "bootstrap/bootstrap.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/processes.hpp"

namespace riser::test {
namespace {

using testing::ElementsAre;

TEST(Bootstrap, GathersMessagesAndPassesDescriptors) {
  const JobId id = JobId::create();
  EXPECT_TRUE(children_pass(3, {}, [&](int rank) {
    const auto bootstrap = join_locally(id, rank, 3, 60);
    const std::string large(700'000, '\0');
    EXPECT_THAT(bootstrap->all_gather(rank == 1 ? large : std::string(rank, 'x')),
                ElementsAre("", large, "xx"));

    const Descriptor mine(memfd_create("test", 0), "create a file");
    ASSERT_EQ(ftruncate(mine.get(), 100 + rank), 0);
    const auto files = bootstrap->exchange(mine, {rank, (rank + 1) % 3});
    EXPECT_EQ(files.size(), 2);
    for (const auto& [owner, file] : files) EXPECT_EQ(lseek(file.get(), 0, SEEK_END), 100 + owner);
  }));
}

TEST(Bootstrap, SharesOneRanksFailureWithAll) {
  const JobId id = JobId::create();
  on_threads(3, [&](int rank) {
    const auto step = [&] {
      if (rank == 2) fail(ErrorCode::hip, "no VRAM");
    };
    EXPECT_THAT([&] { join_locally(id, rank, 3, 60)->all_succeed(step); },
                FailsWith(ErrorCode::hip, "rank 2: no VRAM"));
  });
}

TEST(Bootstrap, NamesARankThatHasLeft) {
  const JobId id = JobId::create();
  on_threads(2, [&](int rank) {
    const auto bootstrap = join_locally(id, rank, 2, 60);
    if (rank == 1) return;
    EXPECT_THAT([&] { bootstrap->all_gather("hello"); },
                FailsWith(ErrorCode::remote, "rank 1 closed its connection"));
  });
}

TEST(Bootstrap, NamesTheRanksThatNeverCame) {
  EXPECT_THAT([] { join_locally(JobId::create(), 0, 3, 0.05); },
              FailsWith(ErrorCode::remote, "rank 1, rank 2 did not join"));
  EXPECT_THAT([] { join_locally(JobId::create(), 1, 3, 0.05); },
              FailsWith(ErrorCode::remote, "rank 0 did not join"));
}

TEST(Bootstrap, RefusesDuplicateRanksAndDifferingSizes) {
  const JobId first = JobId::create();
  on_threads(3, [&](int caller) {
    EXPECT_THAT([&] { join_locally(first, std::min(caller, 1), 3, 60); },
                FailsWith(ErrorCode::invalid_usage, "both claim to be rank 1"));
  });
  const JobId second = JobId::create();
  on_threads(2, [&](int rank) {
    EXPECT_THAT(
        [&] { join_locally(second, rank, 2 + rank, 60); },
        FailsWith(ErrorCode::invalid_usage, "rank 1 expects 3 ranks, but rank 0 expects 2"));
  });
}

TEST(Bootstrap, DropsACallerWithoutTheSecretAndGoesOn) {
  const JobId id = JobId::create();
  on_threads(2, [&](int rank) {
    JobId guess = id;
    ++guess.join_secret[0];
    if (rank == 1) {
      EXPECT_THAT([&] { join_locally(guess, 1, 2, 60); },
                  FailsWith(ErrorCode::remote, "closed its connection"));
    }
    EXPECT_THAT(join_locally(id, rank, 2, 60)->all_gather("in"), ElementsAre("in", "in"));
  });
}

TEST(JobId, IsRefusedOnAnotherMachine) {
  JobId id = JobId::create();
  std::array<std::byte, JobId::kEncodedBytes> bytes{};
  id.encode(bytes);
  EXPECT_EQ(JobId::decode(bytes).name, id.name);
  ++id.machine;
  id.encode(bytes);
  EXPECT_THAT([&] { JobId::decode(bytes); },
              FailsWith(ErrorCode::invalid_usage, "another machine"));
}

}  // namespace
}  // namespace riser::test
