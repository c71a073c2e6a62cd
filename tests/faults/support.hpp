#pragma once

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <sstream>
#include <thread>

#include "tests/support/outcomes.hpp"
#include "tests/support/sanitizers.hpp"

namespace riser::test {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

inline const Case kAllReduce{Kind::all_reduce, 1000};
inline const Case kSmallAllReduce{Kind::all_reduce, 100};
inline const Bytes kWord(4, std::byte{1});

/// Ranks in processes of their own, on the host and on cards.
class FaultTest : public testing::TestWithParam<const char*> {
 protected:
  static Cluster cluster(int ranks, Environment extra = {}) {
    extra.try_emplace("NCCL_DEBUG", "none");
    return {GetParam(), ranks, Spread::processes, extra};
  }
};

#define RISER_ON_HOST_AND_CARDS(Suite)                                     \
  INSTANTIATE_TEST_SUITE_P(All, Suite, testing::Values(kHostRanks, "p2p"), \
                           [](const auto& rig) { return std::string(rig.param); })

/// Where processes meet outside Riser. It serves once.
class Rendezvous {
 public:
  void arrive() const { ++*arrivals_; }
  void await(int count = 1) const {
    ASSERT_TRUE(eventually([&] { return *arrivals_ >= count; }));
  }
  void pass(int count) const {
    arrive();
    await(count);
  }

 private:
  std::shared_ptr<std::atomic<int>> arrivals_ = shared_with_children<std::atomic<int>>();
};

inline double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

inline std::string rank_name(int rank) { return "rank " + std::to_string(rank) + " "; }

inline std::string last_error() { return ncclGetLastError(nullptr); }

inline ncclResult_t receive_from(const TestRank& self, int peer) {
  const Buffer buffer(self, kWord);
  return outcome_of(self, ncclRecv(buffer.data(), 1, ncclInt32, peer, self.comm, self.stream));
}

/// Polls until the communicator has failed.
inline ncclResult_t eventual_error_of(ncclComm_t comm) {
  EXPECT_TRUE(eventually([&] { return state_of(comm) % ncclInProgress != ncclSuccess; }));
  return state_of(comm);
}

/// The error must not be that of RISER_TIMEOUT running out, which is two minutes here.
inline void expect_prompt(ncclResult_t result, ncclResult_t code,
                          const testing::Matcher<std::string>& text) {
  EXPECT_EQ(result, code) << last_error();
  EXPECT_THAT(last_error(), AllOf(text, Not(HasSubstr("RISER_TIMEOUT)"))));
}

inline void end_by(int signal) {
  excuse_this_child();
  kill(getpid(), signal);
}

[[noreturn]] inline void sleep_for_ever() {
  excuse_this_child();
  for (;;) pause();
}

/// From Linux 6.15, the exit status of a process outlasts its reaping.
inline bool kernel_keeps_exit_status() {
  utsname system{};
  uname(&system);
  std::pair<int, int> version;
  char dot = 0;
  std::istringstream(system.release) >> version.first >> dot >> version.second;
  return version >= std::pair(6, 15);
}

/// What this process's descriptors lead to, apart from those of the virtual cards.
inline std::multiset<std::string> open_files() {
  std::multiset<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::string target = std::filesystem::read_symlink(entry, closed);
    if (!closed && !target.starts_with("/proc/") && !target.starts_with("/memfd:riser-virtual"))
      files.insert(target);
  }
  return files;
}

/// Once it has, the other ranks know of this one.
inline bool holds_a_table() { return open_files().contains("/memfd:riser-status (deleted)"); }

inline int number_from(const char* variable, int fallback) {
  const char* text = secure_getenv(variable);
  return text != nullptr ? std::stoi(text) : fallback;
}

}  // namespace riser::test
