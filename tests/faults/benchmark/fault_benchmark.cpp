// Prints how soon faults are reported, and what waiting and many communicators cost: see
// docs/faults.md.
#include <algorithm>
#include <cstdio>

#include "tests/faults/footprint.hpp"

namespace riser::test {
namespace {

constexpr int kRanks = 3;
constexpr int kTrials = 10;

/// What the ranks of one trial share.
struct Trial {
  std::atomic<double> start;
  std::array<std::atomic<double>, kRanks> figures;
};

Cluster cluster_of(const char* rig, const std::vector<int>& nodes = {}) {
  return {rig, kRanks, Spread::processes, {{"NCCL_DEBUG", "none"}}, nodes};
}

std::vector<Cluster> in_three_nodes() {
  if (Network::obstacle()) return {};
  return {cluster_of(kHostRanks, {0, 1, 2})};
}

std::vector<Cluster> everywhere() {
  std::vector<Cluster> all{cluster_of(kHostRanks), cluster_of("p2p")};
  std::ranges::copy(in_three_nodes(), std::back_inserter(all));
  return all;
}

/// `body` gives a rank's figure. A trial counts with its worst rank.
void measure(const char* what, const char* unit,
             const std::function<double(TestRank&, Trial&)>& body,
             const std::vector<Cluster>& clusters = everywhere()) {
  for (const Cluster& cluster : clusters) {
    std::vector<double> figures;
    for (int turn = 0; turn < kTrials; ++turn) {
      const auto trial = shared_with_children<Trial>();
      const Rendezvous all_ready;
      run_ranks(cluster, [&](TestRank& self) {
        check(self, kAllReduce);
        all_ready.pass(kRanks);
        // The last rank acts, once the others wait, and at any phase of their watchdogs.
        if (self.rank == kRanks - 1) std::this_thread::sleep_for(100ms + turn * 5ms);
        trial->figures[self.rank] = body(self, *trial);
      });
      figures.push_back(*std::ranges::max_element(trial->figures));
    }
    std::ranges::sort(figures);
    const char* host_ranks = cluster.nodes.empty() ? "host ranks" : "three nodes";
    std::printf("%-30s %-14s median %7.2f  worst %7.2f  %s\n", what,
                cluster.on_cards() ? "virtual cards" : host_ranks, figures[kTrials / 2],
                figures.back(), unit);
  }
}

double milliseconds_since(const Trial& trial) { return 1e3 * (now_seconds() - trial.start); }

TEST(Benchmark, Killing) {
  for (const bool idle : {false, true}) {
    measure(idle ? "kill, survivors idle" : "kill, survivors in a call", "ms",
            [&](TestRank& self, Trial& trial) {
              if (self.rank == kRanks - 1) {
                trial.start = now_seconds();
                end_by(SIGKILL);
              }
              EXPECT_EQ(idle ? eventual_error_of(self.comm) : outcome_of(self, kAllReduce),
                        ncclRemoteError);
              return milliseconds_since(trial);
            });
  }
}

TEST(Benchmark, CutLink) {
  const auto cut = [](TestRank& self, Trial& trial) {
    if (self.rank == kRanks - 1) {
      trial.start = now_seconds();
      self.network->cut(self.node);
    }
    EXPECT_EQ(eventual_error_of(self.comm), ncclRemoteError);
    return milliseconds_since(trial);
  };
  measure("cut link, all ranks idle", "ms", cut, in_three_nodes());
}

TEST(Benchmark, Disagreement) {
  measure("mismatch with no message", "ms", [](TestRank& self, Trial& trial) {
    const bool odd = self.rank == kRanks - 1;
    if (odd) trial.start = now_seconds();
    EXPECT_EQ(outcome_of(self, {.kind = Kind::broadcast, .count = 9, .root = odd ? 0 : kRanks - 1}),
              ncclInvalidUsage);
    return milliseconds_since(trial);
  });
}

TEST(Benchmark, Abort) {
  measure("abort of a waiting call", "ms", [](TestRank& self, Trial&) {
    if (self.rank != 0) sleep_for_ever();
    double start = 0;
    {
      const std::jthread aborter([&] {
        std::this_thread::sleep_for(100ms);
        start = now_seconds();
        EXPECT_NCCL(ncclCommAbort(self.comm));
      });
      static_cast<void>(CheckedCall(self, kAllReduce).start());
    }
    self.comm = nullptr;
    return 1e3 * (now_seconds() - start);
  });
}

TEST(Benchmark, Idling) {
  measure("idle or waiting for a peer", "% of a core", [](TestRank& self, Trial&) {
    const double cpu = cpu_seconds();
    const double start = now_seconds();
    // A virtual card's waiting kernel would run on this process's cores.
    if (self.rank == kRanks - 1 || self.on_card) std::this_thread::sleep_for(1s);
    if (!self.on_card) check(self, kAllReduce);
    return 100 * (cpu_seconds() - cpu) / (now_seconds() - start);
  });
}

void report_footprint(const Cluster& cluster, const std::vector<std::size_t>& counts) {
  run_ranks(cluster, [&](TestRank& self) {
    limit_descriptors_as_usual();
    std::vector all{self};
    for (const std::size_t count : counts) {
      split_until(count, all);
      std::this_thread::sleep_for(500ms);
      const double cpu = cpu_seconds();
      const double start = now_seconds();
      std::this_thread::sleep_for(3s);
      const double share = 100 * (cpu_seconds() - cpu) / (now_seconds() - start);
      if (self.rank != 0) continue;
      std::printf(
          "%3zu communicators of 8 on %s: %td threads, %3zu descriptors, %.2f%% of a core\n", count,
          cluster.nodes.empty() ? "one node" : "two nodes", thread_count(), open_files().size(),
          share);
      static_cast<void>(std::fflush(stdout));
    }
    destroy_children(all);
  });
}

TEST(Benchmark, ManyCommunicators) {
  report_footprint({kHostRanks, 8, Spread::processes}, {1, 100, 500});
  if (!Network::obstacle())
    report_footprint({kHostRanks, 8, Spread::processes, {}, {0, 0, 0, 0, 1, 1, 1, 1}}, {1, 100});
}

TEST(Benchmark, SharedMemory) {
  for (const int ranks : {8, 16, 64}) {
    std::printf("%2d ranks after all-to-alls: %.2f MiB of shared memory each\n", ranks,
                shared_mib_of_a_rank(ranks, 70'000));
    static_cast<void>(std::fflush(stdout));
  }
}

}  // namespace
}  // namespace riser::test
