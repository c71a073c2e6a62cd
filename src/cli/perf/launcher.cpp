#include "cli/perf/launcher.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <set>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/perf/pmix.hpp"
#include "comm/comm.hpp"

namespace riser::perf {
namespace {

constexpr const char* kRendezvousPlace = "NCCL_COMM_ID";
constexpr int kLastPort = 65535;

std::string joined_values(std::span<const char* const> variables) {
  std::string text;
  for (const char* name : variables) text += " " + read_variable(name).value_or("");
  return text;
}

std::optional<JobId> id_beside_the_store() {
  const auto host = read_variable("MASTER_ADDR");
  const auto port = read_count("MASTER_PORT");
  if (!host || !port) return std::nullopt;
  if (*port == 0 || *port > kLastPort)
    fail(ErrorCode::invalid_usage, "MASTER_PORT is {}, but it must be from 1 to {}", *port,
         kLastPort);
  const bool bare_ipv6 = host->find(':') != std::string::npos && !host->starts_with('[');
  // PyTorch's store holds MASTER_PORT itself.
  return JobId::at(formatted("{}:{}", bare_ipv6 ? formatted("[{}]", *host) : *host,
                             *port == kLastPort ? *port - 1 : *port + 1),
                   "MASTER_ADDR, with the port next to MASTER_PORT,");
}

/// Of a list such as "rack[1-2]n[07,09-12],spare", that is rack1n07.
std::string first_host(std::string_view list) {
  std::string host;
  bool in_brackets = false;
  bool in_first_number = true;
  for (const char letter : list) {
    if (letter == '[' || letter == ']') {
      in_brackets = letter == '[';
      in_first_number = true;
    } else if (in_brackets && (letter == ',' || letter == '-')) {
      in_first_number = false;
    } else if (letter == ',') {
      break;
    } else if (in_first_number) {
      host += letter;
    }
  }
  return host;
}

std::optional<JobId> id_on_the_first_node() {
  const auto nodes = read_variable("SLURM_STEP_NODELIST");
  if (!nodes) return std::nullopt;
  // Below the ports that the system hands out, and different for jobs and steps close in time.
  const std::int64_t job = read_count("SLURM_JOB_ID").value_or(0);
  const std::int64_t port = 20'000 + (job * 97 + read_count("SLURM_STEP_ID").value_or(0)) % 9000;
  return JobId::at(formatted("{}:{}", first_host(*nodes), port),
                   "the first node of SLURM_STEP_NODELIST, with the step's port,");
}

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
  /// Together these tell one job from any other that is running.
  std::array<const char*, 4> identity;
  /// For a job on several nodes.
  std::optional<JobId> (*find_id)();
};

/// Innermost first, since mpirun and torchrun may themselves run in a Slurm step.
constexpr std::array kLaunchers{
    Launcher{"OMPI_COMM_WORLD_RANK",
             "OMPI_COMM_WORLD_SIZE",
             "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE",
             {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri", "SLURM_JOB_ID"},
             id_through_pmix},
    Launcher{"RANK",
             "WORLD_SIZE",
             "LOCAL_RANK",
             "LOCAL_WORLD_SIZE",
             {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"},
             id_beside_the_store},
    // A batch script has SLURM_PROCID too, but only srun's tasks have a step.
    Launcher{"SLURM_PROCID",
             "SLURM_STEP_NUM_TASKS",
             "SLURM_LOCALID",
             "SLURM_STEP_TASKS_PER_NODE",
             {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"},
             id_on_the_first_node},
};

/// Slurm lists every node's count, as in "4(x2),3", and then this is the largest.
std::optional<int> read_local_count(const char* variable) {
  const auto text = read_variable(variable);
  if (!text) return std::nullopt;
  int most = 0;
  for (const std::string& field : split_list(*text, ',')) {
    int count = 0;
    std::from_chars(field.data(), field.data() + field.size(), count);
    most = std::max(most, count);
  }
  if (most == 0)
    fail(ErrorCode::invalid_usage, "{} is \"{}\", but it must count processes", variable, *text);
  return most;
}

JobId id_of_job(const Launcher& launcher, int count, std::optional<int> local_count) {
  if (const auto place = read_variable(kRendezvousPlace))
    return JobId::at(*place, kRendezvousPlace);
  if (local_count != count) {
    if (const auto id = launcher.find_id()) return *id;
  }
  if (local_count.value_or(count) < count) {
    fail(ErrorCode::invalid_usage,
         "the job spans several machines ({} is {} and {} is {}), but the launcher does not say "
         "where rank 0 is: set {} on all ranks to a free port on its machine, as in node0:29501",
         launcher.size, count, launcher.local_size, *read_variable(launcher.local_size),
         kRendezvousPlace);
  }
  return JobId::derive(launcher.rank + joined_values(launcher.identity));
}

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
    const int index = read_count(launcher.rank).value_or(0);
    const auto local_count = read_local_count(launcher.local_size);
    return Process{
        id_of_job(launcher, count, local_count), index, count,
        read_count(launcher.local_rank).value_or(index % local_count.value_or(index + 1)),
        local_count.value_or(count)};
  }
  return std::nullopt;
}

int run_processes(int count, const std::function<int(const Process&)>& body) {
  const JobId id = JobId::without_creator();
  std::set<pid_t> children;
  for (int index = 0; index < count; ++index) {
    children.insert(start([&] { return body({id, index, count, index, count}); }));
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

int count_cards_forked() {
  const auto count = [] {
    try {
      return static_cast<int>(usable_cards().size());
    } catch (const Error&) {
      return 0;  // The ranks will meet the same error, and report it.
    }
  };
  const int status = reap(start(count)).second;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 0;
}

}  // namespace riser::perf
