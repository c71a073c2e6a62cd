#include "tests/support/processes.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <thread>
#include <utility>
#include <vector>

namespace riser::test {
namespace {

std::atomic<bool>* own_excuse = nullptr;

constexpr const char* kInterfaces = "NCCL_SOCKET_IFNAME";

// NOLINTBEGIN(concurrency-mt-unsafe): a new process has one thread.
std::atomic<bool> interfaces_by_default{setenv(kInterfaces, "lo", 1) == 0};
std::atomic<bool> in_a_node{false};

/// The tester's own settings files must change no result.
bool ignore_conf_files() noexcept { return setenv("NCCL_CONF_FILE", "none", 1) == 0; }
[[maybe_unused]] const bool kIgnoresConfFiles = ignore_conf_files();

void adopt(const Environment& environment) {
  std::vector<std::string> inherited;
  for (char** entry = environ; *entry != nullptr; ++entry) inherited.emplace_back(*entry);
  for (const std::string& entry : inherited) {
    for (const char* prefix : {"RISER_", "NCCL_", "HIP_", "HSA_", "HWLOC_", "GPU_MAX_HW_QUEUES"}) {
      if (entry.starts_with(prefix)) unsetenv(entry.substr(0, entry.find('=')).c_str());
    }
  }
  setenv("RISER_TIMEOUT", "120", 1);
  setenv("RISER_PROFILE", "none", 1);
  ignore_conf_files();
  // A child of a process in a node is in that node.
  if (!in_a_node) setenv(kInterfaces, "lo", 1);
  interfaces_by_default = !environment.contains(kInterfaces);
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
}
// NOLINTEND(concurrency-mt-unsafe)

void report_exceptions(const std::function<void(int)>& body, int index) {
  try {
    body(index);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "exception: " << error.what();
  }
}

[[noreturn]] void leave(bool passed) {
  static_cast<void>(std::fflush(nullptr));
  _exit(passed ? 0 : 1);
}

/// Other threads may be waiting for the one that failed, so a child ends at its first failure.
class EndOnFailure : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) leave(false);
  }
};

}  // namespace

std::shared_ptr<void> shared_zeros(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {memory, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

bool children_pass(int count, const Environment& environment,
                   const std::function<void(int)>& body) {
  static_cast<void>(std::fflush(nullptr));
  const auto excuses = std::static_pointer_cast<std::atomic<bool>>(shared_zeros(count));
  std::map<pid_t, const std::atomic<bool>*> children;
  for (int index = 0; index < count; ++index) {
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      own_excuse = excuses.get() + index;
      testing::UnitTest::GetInstance()->listeners().Append(new EndOnFailure);
      adopt(environment);
      report_exceptions(body, index);
      leave(true);
    }
    EXPECT_GT(child, 0);
    if (child > 0) children[child] = excuses.get() + index;
  }
  const auto is_excused = [](const auto& child) { return child.second->load(); };
  bool passed = true;
  while (!children.empty()) {
    int status = 0;
    // Once one has ended, the last of the rest may yet be excused, which nothing announces.
    const bool patient = std::cmp_equal(children.size(), count);
    const pid_t ended = waitpid(-1, &status, patient ? 0 : WNOHANG);
    if (ended == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (const auto child = children.find(ended); child != children.end()) {
      if (status != 0 && !is_excused(*child)) {
        if (passed && WIFSIGNALED(status)) std::printf("a child got signal %d\n", WTERMSIG(status));
        passed = false;
      }
      children.erase(child);
    }
    const bool only_excused =
        std::cmp_less(children.size(), count) && std::ranges::all_of(children, is_excused);
    if (passed && !only_excused) continue;
    for (const auto& other : children) kill(other.first, SIGKILL);
  }
  return passed;
}

void allow_all_interfaces() {
  in_a_node = true;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): a process enters its node before it starts Riser.
  if (interfaces_by_default.exchange(false)) unsetenv(kInterfaces);
}

bool skips_are_failures() {
  const char* value = secure_getenv("CI");
  return value != nullptr && std::string_view(value) == "true";
}

void excuse_this_child() { *own_excuse = true; }

bool eventually(const std::function<bool()>& condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void in_child(const Environment& environment, const std::function<void()>& body) {
  EXPECT_TRUE(children_pass(1, environment, [&](int) { body(); })) << describe(environment);
}

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads(count);
  for (int index = 0; index < count; ++index)
    threads[index] = std::jthread(report_exceptions, body, index);
}

void silence_output() {
  const int nowhere = open("/dev/null", O_WRONLY);
  dup2(nowhere, STDOUT_FILENO);
  dup2(nowhere, STDERR_FILENO);
  close(nowhere);
}

std::string stderr_of(const std::function<void()>& body) {
  testing::internal::CaptureStderr();
  body();
  return testing::internal::GetCapturedStderr();
}

void set_variable(const char* name, const std::string& value) {
  setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
}

std::string describe(const Environment& environment) {
  std::string text;
  for (const auto& [name, value] : environment)
    text.append(name).append("=").append(value).append(" ");
  return text;
}

}  // namespace riser::test
