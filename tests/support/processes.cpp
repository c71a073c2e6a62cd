#include "tests/support/processes.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <set>
#include <thread>
#include <vector>

namespace riser::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): a new child has one thread.
void adopt(const Environment& environment) {
  std::vector<std::string> inherited;
  for (char** entry = environ; *entry != nullptr; ++entry) inherited.emplace_back(*entry);
  for (const std::string& entry : inherited) {
    for (const char* prefix : {"RISER_", "NCCL_", "HIP_", "HSA_", "HWLOC_"}) {
      if (entry.starts_with(prefix)) unsetenv(entry.substr(0, entry.find('=')).c_str());
    }
  }
  setenv("RISER_TIMEOUT", "120", 1);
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

bool children_pass(int count, const Environment& environment,
                   const std::function<void(int)>& body) {
  static_cast<void>(std::fflush(nullptr));
  std::set<pid_t> children;
  for (int index = 0; index < count; ++index) {
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      testing::UnitTest::GetInstance()->listeners().Append(new EndOnFailure);
      adopt(environment);
      report_exceptions(body, index);
      leave(true);
    }
    EXPECT_GT(child, 0);
    if (child > 0) children.insert(child);
  }
  bool passed = true;
  while (!children.empty()) {
    int status = 0;
    if (children.erase(wait(&status)) == 0 || status == 0) continue;
    passed = false;
    for (const pid_t other : children) kill(other, SIGKILL);
  }
  return passed;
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

std::string describe(const Environment& environment) {
  std::string text;
  for (const auto& [name, value] : environment)
    text.append(name).append("=").append(value).append(" ");
  return text;
}

}  // namespace riser::test
