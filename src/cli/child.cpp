#include "cli/child.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/posix.hpp"

namespace riser::cli {

namespace {

struct Pipe {
  Descriptor reader;
  Descriptor writer;

  Pipe() {
    std::array<int, 2> ends{-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("make a pipe");
    reader = {ends[0], "make a pipe"};
    writer = {ends[1], "make a pipe"};
  }
};

/// All that the child wrote, and its status as waitpid gives it.
std::pair<std::string, int> await(pid_t child, Pipe& pipe) {
  pipe.writer = {};
  const std::string output = read_all(pipe.reader, "read from a child process", SIZE_MAX);
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_with_errno("wait for a child process");
  }
  return {output, status};
}

}  // namespace

ChildResult run_child(std::vector<std::string> arguments) {
  Pipe pipe;
  std::vector<char*> pointers(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, pipe.writer.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, pipe.writer.get(), STDERR_FILENO);
  pid_t child = 0;
  const int cause = posix_spawnp(&child, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  errno = cause;
  if (cause != 0) fail_with_errno(formatted("run {}", arguments[0]));
  const auto [output, status] = await(child, pipe);
  return {status == 0, output};
}

std::string run_aside(std::string_view what, unsigned seconds,
                      const std::function<std::string()>& work) {
  Pipe pipe;
  const pid_t child = fork();
  if (child < 0) fail_with_errno("start a child process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(seconds);
    // The first byte is the ErrorCode, or zero.
    std::string answer;
    try {
      answer = '\0' + work();
    } catch (const std::exception&) {
      const Error error = current_error();
      answer = static_cast<char>(error.code()) + std::string(error.what());
    }
    try {
      write_all(pipe.writer, answer, "answer");
    } catch (const Error&) {
      _exit(EXIT_FAILURE);
    }
    _exit(EXIT_SUCCESS);
  }
  const auto [answer, status] = await(child, pipe);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
    fail(ErrorCode::system, "{} did not end within {} s", what, seconds);
  if (status != 0 || answer.empty()) {
    fail(ErrorCode::system, "{} crashed with {} {}", what,
         WIFSIGNALED(status) ? "signal" : "status",
         WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
  }
  if (answer.front() != 0) throw Error(static_cast<ErrorCode>(answer.front()), answer.substr(1));
  return answer.substr(1);
}

}  // namespace riser::cli
