#include "status/liveness.hpp"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/support/processes.hpp"

namespace riser::test {
namespace {

/// The kernel reads only 2,048 entries of one thread's list.
TEST(LivenessFutexes, AreAllMarkedHoweverManyAProcessHolds) {
  constexpr std::size_t kCount = 4500;
  const auto statuses = shared_with_children<std::array<RankStatus, kCount>>();
  const auto is_given_up = [](std::size_t index) { return index % 50 == 0; };
  const pid_t child = fork();
  if (child == 0) {
    std::vector<std::optional<LivenessFutex>> futexes(kCount);
    for (std::size_t index = 0; index < kCount; ++index) {
      futexes[index].emplace((*statuses)[index]);
      (*statuses)[index].state = {Presence::running, 0};
    }
    for (std::size_t index = 0; index < kCount; ++index) {
      if (is_given_up(index)) futexes[index].reset();
    }
    kill(getpid(), SIGKILL);
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  for (std::size_t index = 0; index < kCount; ++index)
    ASSERT_EQ(died_unexplained((*statuses)[index]), !is_given_up(index)) << index;
}

}  // namespace
}  // namespace riser::test
