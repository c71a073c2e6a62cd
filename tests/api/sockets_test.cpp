// What the library makes of a machine with two sockets.
#include <gmock/gmock.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "riser/vgpu.hpp"
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

using testing::HasSubstr;

std::string text_of(const std::string& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

/// What this rank's card writes to each home during one allreduce, in messages.
std::map<int, double> writes_of_all_reduce(const TestRank& self) {
  constexpr std::size_t kCount = 1 << 18;
  const auto written = [&](int home) {
    return static_cast<double>(riser_vgpu_traffic(self.rank, home).payload_written) / (4 * kCount);
  };
  std::map<int, double> writes;
  for (int home = kHost; home < self.size; ++home) writes[home] = -written(home);
  check(self, {Kind::all_reduce, kCount});
  for (int home = kHost; home < self.size; ++home) writes[home] += written(home);
  return writes;
}

TEST(TwoSockets, ReduceEachByItselfFirst) {
  run_ranks({"p2p", 4, Spread::processes, {{"HWLOC_XMLFILE", kTwoSockets}}}, [](TestRank& self) {
    // Only the other socket is reached through the host, so each socket sends one message in all.
    auto writes = writes_of_all_reduce(self);
    EXPECT_NEAR(writes[kHost], 0.5, 0.01);
    EXPECT_NEAR(writes[self.rank ^ 2], 1, 0.01);
  });
}

TEST(TwoSockets, AreCrossedByP2pOnlyAtThatLevel) {
  run_ranks(
      {"p2p", 4, Spread::threads, {{"HWLOC_XMLFILE", kTwoSockets}, {"NCCL_P2P_LEVEL", "SYS"}}},
      [](TestRank& self) {
        auto writes = writes_of_all_reduce(self);
        EXPECT_EQ(writes[kHost], 0);
        EXPECT_NEAR(writes[self.rank ^ 1], 0.5, 0.01);
      });
  run_ranks(
      {"p2p",
       4,
       Spread::threads,
       {{"HWLOC_XMLFILE", kTwoSockets}, {"NCCL_P2P_LEVEL", "PXB"}, {"RISER_ALGO", "hierarchical"}}},
      [](TestRank& self) { EXPECT_NEAR(writes_of_all_reduce(self)[kHost], 1.5, 0.01); });
}

TEST(TwoSockets, GiveRightResultsWhenUnequal) {
  for (const auto& [ranks, algorithm] :
       {std::pair(3, "twoshot"), {4, "twoshot"}, {3, "hierarchical"}, {4, "hierarchical"}}) {
    run_ranks({"p2p",
               ranks,
               Spread::threads,
               {{"HWLOC_XMLFILE", kTwoSockets}, {"RISER_ALGO", algorithm}}},
              [](TestRank& self) {
                std::vector<Case> cases = random_cases(5, 40, self.size, 50'000);
                std::erase_if(cases, [](const Case& spec) {
                  return spec.kind != Kind::all_reduce && spec.kind != Kind::all_reduce_with_bias;
                });
                cases.push_back({Kind::all_reduce, 100'003, ncclFloat32, ncclAvg, 0, true});
                check_together(self, cases, false);
              });
  }
}

TEST(TwoSockets, KeepHostWindowsOnTheirOwnNodes) {
  if (syscall(SYS_get_mempolicy, nullptr, nullptr, 0, nullptr, 0) != 0)
    GTEST_SKIP() << "this system has no NUMA policies";
  in_child({{"RISER_VGPU", "no-p2p:2"}, {"HWLOC_XMLFILE", kTwoSockets}, {"NCCL_DEBUG", "INFO"}},
           [] {
             const std::string log = stderr_of([] { init_all({"no-p2p", 2}); });
             const std::string maps = text_of("/proc/self/numa_maps");
             EXPECT_THAT(maps, HasSubstr("prefer:0 file=/memfd:riser-window"));
             // Most machines have no node 1.
             EXPECT_THAT(maps + log,
                         testing::AnyOf(HasSubstr("prefer:1 file=/memfd:riser-window"),
                                        HasSubstr("cannot put a host window on NUMA node 1")));
           });
}

}  // namespace
}  // namespace riser::test
