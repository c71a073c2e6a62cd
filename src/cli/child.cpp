#include "cli/child.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/error.hpp"
#include "base/posix.hpp"

namespace riser::cli {

ChildResult run_child(std::vector<std::string> arguments) {
  std::array<int, 2> ends{-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("make a pipe");
  const Descriptor reader(ends[0], "make a pipe");
  pid_t child = 0;
  {
    const Descriptor writer(ends[1], "make a pipe");
    std::vector<char*> pointers(arguments.size() + 1);
    for (std::size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, writer.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, writer.get(), STDERR_FILENO);
    const int cause =
        posix_spawnp(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    errno = cause;
    if (cause != 0) fail_with_errno(formatted("run {}", arguments[0]));
  }
  std::string output;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = read(reader.get(), block.data(), block.size())) != 0;) {
    if (count < 0 && errno != EINTR) break;
    if (count > 0) output.append(block.data(), count);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_with_errno(formatted("wait for {}", arguments[0]));
  }
  return {WIFEXITED(status) && WEXITSTATUS(status) == 0, output};
}

}  // namespace riser::cli
