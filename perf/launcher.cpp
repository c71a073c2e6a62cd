#include "perf/launcher.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <set>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "hip/card.hpp"

namespace riser::perf {
namespace {

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_size;
  /// Together these tell one job from any other that is running.
  std::array<const char*, 4> identity;
};

/// Innermost first, since mpirun and torchrun may themselves run in a Slurm step.
constexpr std::array kLaunchers{
    Launcher{
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri", "SLURM_JOB_ID"}},
    Launcher{"RANK",
             "WORLD_SIZE",
             "LOCAL_WORLD_SIZE",
             {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"}},
    // A batch script has SLURM_PROCID too, but only srun's tasks have a step.
    Launcher{"SLURM_PROCID",
             "SLURM_STEP_NUM_TASKS",
             "SLURM_STEP_TASKS_PER_NODE",
             {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
};

pid_t start(const std::function<int()>& body) {
  static_cast<void>(std::fflush(nullptr));
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) fail_with_errno("start a process");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int status = getppid() == parent ? body() : 1;
  static_cast<void>(std::fflush(nullptr));
  _exit(status);
}

/// Waits for one child, or for any with -1.
std::pair<pid_t, int> reap(pid_t which) {
  int status = 0;
  pid_t child = 0;
  while ((child = waitpid(which, &status, 0)) < 0) {
    if (errno != EINTR) fail_with_errno("wait for a process");
  }
  return {child, status};
}

}  // namespace

std::optional<Process> process_from_launcher() {
  for (const Launcher& launcher : kLaunchers) {
    if (!read_variable(launcher.rank) || !read_variable(launcher.size)) continue;
    const int count = read_count(launcher.size).value_or(0);
    const std::string local = read_variable(launcher.local_size).value_or(std::to_string(count));
    if (local != std::to_string(count)) {
      fail(ErrorCode::invalid_usage, "{} is {} and {} is {}, but all ranks must be on one machine",
           launcher.size, count, launcher.local_size, local);
    }
    std::string key = launcher.rank;
    for (const char* name : launcher.identity) key += " " + read_variable(name).value_or("");
    return Process{JobId::derive(key), read_count(launcher.rank).value_or(0), count};
  }
  return std::nullopt;
}

int run_processes(int count, const std::function<int(const Process&)>& body) {
  const JobId id = JobId::without_creator();
  std::set<pid_t> children;
  for (int index = 0; index < count; ++index) {
    children.insert(start([&] { return body({id, index, count}); }));
  }
  int result = 0;
  while (!children.empty()) {
    const auto [child, status] = reap(-1);
    children.erase(child);
    if (status == 0 || result != 0) continue;
    if (WIFSIGNALED(status))
      log(LogLevel::warn, "process {} was ended by signal {}", child, WTERMSIG(status));
    result = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
    for (const pid_t other : children) kill(other, SIGKILL);
  }
  return result;
}

int count_cards_aside() {
  const auto count = [] {
    try {
      return hip::card_count();
    } catch (const Error&) {
      return 0;  // The ranks will meet the same error, and report it.
    }
  };
  const int status = reap(start(count)).second;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 0;
}

}  // namespace riser::perf
