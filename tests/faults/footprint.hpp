// What a process's communicators take.
#pragma once

#include <fstream>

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
  const std::size_t bytes = 4 * count;
  Bytes sent;
  Bytes expected;
  for (int peer = 0; peer < self.size; ++peer) {
    sent.insert(sent.end(), bytes, static_cast<std::byte>(self.rank + 3 * peer));
    expected.insert(expected.end(), bytes, static_cast<std::byte>(peer + 3 * self.rank));
  }
  const Buffer input(self, sent);
  const Buffer by_collective(self, Bytes(sent.size()));
  const Buffer by_sends(self, Bytes(sent.size()));
  EXPECT_NCCL(
      ncclAllToAll(input.data(), by_collective.data(), count, ncclInt32, self.comm, nullptr));
  EXPECT_NCCL(ncclGroupStart());
  for (int peer = 0; peer < self.size; ++peer) {
    EXPECT_NCCL(ncclSend(input.data() + peer * bytes, count, ncclInt32, peer, self.comm, nullptr));
    EXPECT_NCCL(
        ncclRecv(by_sends.data() + peer * bytes, count, ncclInt32, peer, self.comm, nullptr));
  }
  EXPECT_NCCL(ncclGroupEnd());
  EXPECT_TRUE(same_bytes(by_collective.read(), expected));
  EXPECT_TRUE(same_bytes(by_sends.read(), expected));
}

inline void reduce_a_large_buffer(const TestRank& self) {
  const Buffer ones(self, Bytes(1 << 20, std::byte{1}));
  EXPECT_NCCL(
      ncclAllReduce(ones.data(), ones.data(), 1 << 20, ncclUint8, ncclSum, self.comm, nullptr));
  EXPECT_TRUE(same_bytes(ones.read(), Bytes(1 << 20, static_cast<std::byte>(self.size))));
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
    reduce_a_large_buffer(self);
    exchanged.pass(ranks);
    *total += shared_mib();
    counted.pass(ranks);
  });
  return *total / ranks;
}

}  // namespace riser::test
