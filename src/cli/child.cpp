#include "cli/child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <optional>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/posix.hpp"
#include "base/text.hpp"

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

/// Waits are counted in these, so that time spent suspended, as by Ctrl-Z, does not count.
constexpr int kTickMs = 10;
constexpr double kTickSeconds = kTickMs / 1e3;

// A message from a forked child is one of these, a text, and a zero byte.
constexpr char kEmitted = 'T';
constexpr char kDone = 'D';
constexpr char kThrew = 'E';  ///< Its text starts with the ErrorCode, which is never zero.

[[noreturn]] void serve(pid_t parent, const Descriptor& pipe,
                        const std::function<void(const MessageSink&)>& work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);
  // A crash is expected here, and must leave no dump of the process or of a card behind.
  const rlimit none{};
  setrlimit(RLIMIT_CORE, &none);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  const auto send = [&](char kind, const std::string& text) {
    try {
      write_all(pipe, kind + text + '\0', "answer");
    } catch (const Error&) {
      _exit(EXIT_FAILURE);
    }
  };
  try {
    work([&](const std::string& text) { send(kEmitted, text); });
    send(kDone, "");
  } catch (const std::exception&) {
    const Error error = current_error();
    send(kThrew, static_cast<char>(error.code()) + std::string(error.what()));
  }
  _exit(EXIT_SUCCESS);
}

[[noreturn]] void report_crash(std::string_view what, std::optional<int> status) {
  if (!status) fail(ErrorCode::system, "{} crashed", what);
  fail(ErrorCode::system, "{} crashed with {} {}", what, WIFSIGNALED(*status) ? "signal" : "status",
       WIFSIGNALED(*status) ? WTERMSIG(*status) : WEXITSTATUS(*status));
}

/// The deadlines are kept in the parent, since a process that hangs in a driver heeds no signal.
class ForkedChild {
 public:
  explicit ForkedChild(const std::function<void(const MessageSink&)>& work) : id_(start(work)) {}
  ForkedChild(const ForkedChild&) = delete;
  ForkedChild& operator=(const ForkedChild&) = delete;
  ~ForkedChild() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    reap();
  }

  [[nodiscard]] std::string next_message(std::string_view what, double seconds) {
    std::size_t searched = 0;
    for (int ticks = 0; unread_.find('\0', searched) == std::string::npos;) {
      searched = unread_.size();
      pollfd watched{pipe_.reader.get(), POLLIN, 0};
      if (poll(&watched, 1, kTickMs) <= 0) {
        if (++ticks * kTickSeconds > seconds)
          fail(ErrorCode::system, "{} hung for {} s", what, seconds);
        continue;
      }
      std::array<char, 1 << 16> block{};
      const ssize_t count = read(watched.fd, block.data(), block.size());
      if (count == 0) report_crash(what, reap());
      if (count < 0 && errno != EINTR) fail_with_errno("read from a child process");
      if (count > 0) unread_.append(block.data(), count);
    }
    std::string message = unread_.substr(0, unread_.find('\0'));
    unread_.erase(0, message.size() + 1);
    return message;
  }

  void await_end(std::string_view what) {
    if (const auto status = reap(); status.value_or(0) != 0) report_crash(what, status);
  }

 private:
  pid_t start(const std::function<void(const MessageSink&)>& work) {
    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) fail_with_errno("start a child process");
    if (child == 0) serve(parent, pipe_.writer, work);
    pipe_.writer = {};
    return child;
  }

  /// Its status as waitpid gives it, unless the driver does not let it end.
  std::optional<int> reap() {
    constexpr double kTimeoutSeconds = 10;
    for (int ticks = 0; ticks * kTickSeconds < kTimeoutSeconds; ++ticks) {
      int status = 0;
      if (const pid_t ended = waitpid(id_, &status, WNOHANG); ended != 0) {
        id_ = 0;
        return ended > 0 ? std::optional(status) : std::nullopt;
      }
      poll(nullptr, 0, kTickMs);
    }
    return std::nullopt;
  }

  Pipe pipe_;
  pid_t id_;  ///< Zero once it has ended.
  std::string unread_;
};

}  // namespace

std::string ChildResult::last_line() const {
  const auto lines = lines_of(output);
  return lines.empty() ? "it failed without a word" : lines.back();
}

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
  pipe.writer = {};
  const std::string output = read_all(pipe.reader, "read from a child process", SIZE_MAX);
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_with_errno("wait for a child process");
  }
  return {status == 0, output};
}

void run_forked(std::string_view what, double seconds,
                const std::function<void(const MessageSink&)>& work,
                const MessageSink& on_message) {
  ForkedChild child(work);
  for (;;) {
    const std::string message = child.next_message(what, seconds);
    if (message.starts_with(kDone)) return child.await_end(what);
    if (message.starts_with(kThrew))
      throw Error(static_cast<ErrorCode>(message.at(1)), message.substr(2));
    on_message(message.substr(1));
  }
}

std::string result_of_forked(std::string_view what, double seconds,
                             const std::function<std::string()>& work) {
  std::string answer;
  run_forked(
      what, seconds, [&](const MessageSink& emit) { emit(work()); },
      [&](const std::string& text) { answer = text; });
  return answer;
}

}  // namespace riser::cli
