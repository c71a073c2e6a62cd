// What a process's communicators take.
#pragma once

#include <fstream>
#include <list>

#include "tests/faults/support.hpp"

namespace riser::test {

inline std::ptrdiff_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

inline void limit_descriptors_as_usual() {
  const rlimit usual{1024, 1024};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
}

/// Adds communicators of the same ranks until there are so many, and uses each once.
inline void split_until(std::size_t count, std::vector<TestRank>& all) {
  while (all.size() < count && !testing::Test::HasFailure()) {
    TestRank child = all.front();
    ASSERT_EQ(ncclCommSplit(all.front().comm, 0, 0, &child.comm, nullptr), ncclSuccess)
        << all.size() << ": " << last_error();
    check(all.emplace_back(child), {Kind::all_reduce, 10});
  }
}

inline void destroy_children(const std::vector<TestRank>& all) {
  for (std::size_t child = 1; child < all.size(); ++child)
    EXPECT_NCCL(ncclCommDestroy(all[child].comm));
}

/// Both as a collective and as Sends, which have queues of their own, and with enough to fill them.
inline void exchange_all_to_all(const TestRank& self, std::size_t count) {
  check(self, {Kind::all_to_all, count});
  const Buffer input(self, Bytes(4 * count, static_cast<std::byte>(self.rank)));
  std::list<Buffer> outputs;
  EXPECT_NCCL(ncclGroupStart());
  for (int peer = 0; peer < self.size; ++peer) {
    std::byte* output = outputs.emplace_back(self, Bytes(4 * count)).data();
    EXPECT_NCCL(ncclSend(input.data(), count, ncclInt32, peer, self.comm, self.stream));
    EXPECT_NCCL(ncclRecv(output, count, ncclInt32, peer, self.comm, self.stream));
  }
  EXPECT_NCCL(ncclGroupEnd());
  for (int peer = 0; const Buffer& output : outputs)
    EXPECT_TRUE(same_bytes(output.read(), Bytes(4 * count, static_cast<std::byte>(peer++))));
}

/// This process's part of the shared memory that Riser has touched. The parts add up to the whole.
inline double shared_mib() {
  std::ifstream maps("/proc/self/smaps");
  double kib = 0;
  bool is_ours = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.find('-') < line.find(' ')) is_ours = line.find("/memfd:riser") != line.npos;
    if (is_ours && line.starts_with("Pss:")) kib += std::stod(line.substr(4));
  }
  return kib / 1024;
}

/// On average, after all-to-alls and a large allreduce among so many host ranks.
inline double shared_mib_of_a_rank(int ranks, std::size_t count) {
  const auto total = shared_with_children<std::atomic<double>>();
  const Rendezvous exchanged;
  const Rendezvous counted;
  run_ranks({kHostRanks, ranks, Spread::processes}, [&](TestRank& self) {
    exchange_all_to_all(self, count);
    check(self, {Kind::all_reduce, 8192 * static_cast<std::size_t>(ranks)});
    exchanged.pass(ranks);
    *total += shared_mib();
    counted.pass(ranks);
  });
  return *total / ranks;
}

}  // namespace riser::test
