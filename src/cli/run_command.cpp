#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/usage_marks.hpp"
#include "cli/command.hpp"
#include "cli/prefix.hpp"

namespace riser::cli {
namespace {

// As in a shell.
constexpr int kCannotRunStatus = 126;
constexpr int kNotFoundStatus = 127;

struct MarksFolder {
  MarksFolder() {
    if (mkdtemp(path.data()) == nullptr) fail_with_errno(formatted("make the folder {}", path));
  }
  MarksFolder(const MarksFolder&) = delete;
  MarksFolder& operator=(const MarksFolder&) = delete;
  ~MarksFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path =
      std::filesystem::absolute(std::filesystem::temp_directory_path()) / "riser-run-XXXXXX";
};

void export_redirection(const MarksFolder& marks) {
  const std::string library = installed_file("lib/riser/libriser_redirect.so");
  if (access(library.c_str(), R_OK) != 0) fail_with_errno("read " + library);
  if (library.find(':') != std::string::npos)
    fail(ErrorCode::invalid_usage, "the loader takes no path with a colon, such as {}", library);
  std::vector<std::string> libraries = split_list(read_variable("LD_AUDIT").value_or(""), ':');
  std::erase_if(libraries, [](const auto& one) { return one.ends_with("/libriser_redirect.so"); });
  libraries.push_back(library);
  // NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread.
  setenv("LD_AUDIT", join(libraries, ":").c_str(), 1);
  setenv(kMarksVariable, marks.path.c_str(), 1);
  // NOLINTEND(concurrency-mt-unsafe)
}

/// Gives its status as waitpid does. Signals for this process go to it.
int run_to_end(char** program) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
    sigaddset(&awaited, number);
  pthread_sigmask(SIG_BLOCK, &awaited, &before);
  const pid_t child = fork();
  if (child < 0) fail_with_errno("start a child process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    execvp(program[0], program);
    const int cause = errno;
    std::cerr << formatted("riser: cannot run {}: {}\n", program[0], cause_of(cause));
    _exit(cause == ENOENT ? kNotFoundStatus : kCannotRunStatus);
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (sigwaitinfo(&awaited, &signal) <= 0 || signal.si_signo == SIGCHLD) continue;
    // A terminal signals the program by itself, but tells only a session's leader of a hang-up.
    if (signal.si_code != SI_KERNEL || (signal.si_signo == SIGHUP && getsid(0) == getpid()))
      kill(child, signal.si_signo);
  }
  return status;
}

void explain_missing_use(const MarksFolder& marks) {
  if (has_mark(marks.path, UsageMark::called)) return;
  if (has_mark(marks.path, UsageMark::loaded)) {
    std::cerr << "riser: Riser was loaded, but no process made a collective call. vLLM needs "
                 "--tensor-parallel-size 2 or more, and llama.cpp needs -sm tensor. For an MPI "
                 "program, RISER_MPI_REPORT=1 says why its calls were left to MPI.\n";
  } else {
    std::cerr << "riser: no process loaded Riser. The program may be built without RCCL (llama.cpp "
                 "needs -DGGML_HIP_RCCL=ON). If it goes through docker, sudo, ssh or srun, put "
                 "`riser run --` after that.\n";
  }
}

int run_on_riser(char** program) {
  int status = 0;
  {
    const MarksFolder marks;
    export_redirection(marks);
    status = run_to_end(program);
    if (status != W_EXITCODE(kNotFoundStatus, 0) && status != W_EXITCODE(kCannotRunStatus, 0))
      explain_missing_use(marks);
  }
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  // The caller should see the same end, without a second core dump.
  const rlimit none{};
  setrlimit(RLIMIT_CORE, &none);
  sigset_t fatal;
  sigemptyset(&fatal);
  sigaddset(&fatal, WTERMSIG(status));
  pthread_sigmask(SIG_UNBLOCK, &fatal, nullptr);
  kill(getpid(), WTERMSIG(status));
  return 128 + WTERMSIG(status);
}

}  // namespace

Command add_run(CLI::App& app, char** program) {
  CLI::App* command = app.add_subcommand(
      "run", "Run a program on Riser in place of its RCCL and its MPI's collectives");
  command->footer("Write the program after it: riser run -- COMMAND...");
  return {command, [program] {
            if (*program != nullptr) return run_on_riser(program);
            std::cerr << "usage: riser run -- COMMAND...\n";
            return kUsageStatus;
          }};
}

}  // namespace riser::cli
