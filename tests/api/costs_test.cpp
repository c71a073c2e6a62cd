// What an allreduce costs one card, by the virtual cards' counters. docs/performance.md has the
// figures that this prints.
#include <gmock/gmock.h>

#include <iostream>

#include "riser/vgpu.hpp"
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

constexpr std::size_t kBytesPerFence = 256 << 10;

struct Cost {
  std::uint64_t sent;  ///< Up its link, with flags, tags, credits and the journal.
  std::uint64_t releases;
  std::uint64_t acquires;
};

Cost total_of(const TestRank& self) {
  const RiserVgpuFences fences = riser_vgpu_fences(self.rank);
  Cost cost{0, fences.releases, fences.acquires};
  for (int home = -1; home < self.size; ++home) {
    const RiserVgpuTraffic traffic = riser_vgpu_traffic(self.rank, home);
    if (home != self.rank) cost.sent += traffic.payload_written + traffic.flags_written;
  }
  return cost;
}

/// Of the card that pays the most. `bytes` is the size of the larger buffer.
Cost cost_of(const std::vector<TestRank>& ranks, Kind kind, std::size_t bytes) {
  const std::size_t count = bytes / 2;
  const std::size_t block = count / ranks.size();
  std::vector<Cost> before;
  std::vector<std::uint16_t*> buffers;
  for (const TestRank& rank : ranks) {
    select(rank);
    before.push_back(total_of(rank));
    buffers.push_back(to_card(std::vector<std::uint16_t>(count)));
  }
  EXPECT_NCCL(ncclGroupStart());
  for (const TestRank& rank : ranks) {
    std::uint16_t* all = buffers[rank.rank];
    std::uint16_t* own = all + block * rank.rank;
    const auto call = [&] {
      if (kind == Kind::broadcast)
        return ncclBcast(all, count, ncclBfloat16, 0, rank.comm, rank.stream);
      if (kind == Kind::all_gather)
        return ncclAllGather(own, all, block, ncclBfloat16, rank.comm, rank.stream);
      if (kind == Kind::reduce_scatter)
        return ncclReduceScatter(all, own, block, ncclBfloat16, ncclSum, rank.comm, rank.stream);
      return ncclAllReduce(all, all, count, ncclBfloat16, ncclSum, rank.comm, rank.stream);
    };
    EXPECT_NCCL(call());
  }
  EXPECT_NCCL(ncclGroupEnd());
  Cost most{};
  for (const TestRank& rank : ranks) {
    select(rank);
    EXPECT_NCCL(rank.finish());
    EXPECT_HIP(hipFree(buffers[rank.rank]));
    const Cost now = total_of(rank);
    most = {std::max(most.sent, now.sent - before[rank.rank].sent),
            std::max(most.releases, now.releases - before[rank.rank].releases),
            std::max(most.acquires, now.acquires - before[rank.rank].acquires)};
  }
  return most;
}

struct Row {
  int cards;
  std::size_t kilobytes;
  double most_sent;           ///< In messages.
  std::uint64_t most_fences;  ///< Of each kind.
};

std::ostream& operator<<(std::ostream& out, const Row& row) {
  return out << row.cards << "_cards_" << row.kilobytes << "_KB";
}

class CostSweep : public testing::TestWithParam<Row> {};

TEST_P(CostSweep, OfAnAllReduceIsAsDocumented) {
  const Row row = GetParam();
  const Cluster cluster{"p2p", row.cards, Spread::threads, {{"RISER_VGPU_ARCH", "gfx1201"}}};
  in_child(cluster.environment(), [&] {
    const std::size_t bytes = row.kilobytes << 10;
    const Cost cost = cost_of(init_all(cluster), Kind::all_reduce, bytes);
    const double sent = static_cast<double>(cost.sent) / static_cast<double>(bytes);
    std::cout << row << ": " << cost.sent << " B sent, or " << sent << " messages; "
              << cost.releases << " releases and " << cost.acquires << " acquires\n"
              << std::flush;
    EXPECT_GE(sent, 2.0 * (row.cards - 1) / row.cards);
    EXPECT_LE(sent, row.most_sent);
    EXPECT_LE(std::max(cost.releases, cost.acquires), row.most_fences);
  });
}

INSTANTIATE_TEST_SUITE_P(All, CostSweep,
                         testing::Values(Row{2, 10, 2.06, 0}, Row{4, 10, 3.2, 0}, Row{8, 10, 4, 0},
                                         Row{2, 80, 2.03, 0}, Row{4, 80, 3.2, 0},
                                         Row{8, 80, 3.8, 0}, Row{2, 640, 1.01, 8},
                                         Row{4, 640, 1.51, 16}, Row{8, 640, 1.76, 16},
                                         Row{2, 40'960, 1.001, 160}, Row{4, 40'960, 1.501, 160},
                                         Row{8, 40'960, 1.751, 160}),
                         testing::PrintToStringParamName());

class FenceSweep : public testing::TestWithParam<Cluster> {};

TEST_P(FenceSweep, ALargeMessagePaysOneOfEachKindIn256KiB) {
  in_child(GetParam().environment(), [] {
    const auto ranks = init_all(GetParam());
    const std::size_t bytes = ranks.size() == 2 ? 1 << 20 : 3 << 20;
    for (const Kind kind :
         {Kind::all_reduce, Kind::all_gather, Kind::reduce_scatter, Kind::broadcast}) {
      const Cost cost = cost_of(ranks, kind, bytes);
      EXPECT_THAT(
          (std::array{cost.releases, cost.acquires}),
          testing::Each(testing::AllOf(testing::Gt(0), testing::Le(bytes / kBytesPerFence))))
          << static_cast<int>(kind);
    }
  });
}

INSTANTIATE_TEST_SUITE_P(All, FenceSweep,
                         testing::Values(Cluster{"p2p", 2}, Cluster{"no-p2p", 2}, Cluster{"p2p", 3},
                                         Cluster{"reordering-p2p", 4}, Cluster{"no-p2p", 4},
                                         Cluster{"p2p", 6}, Cluster{"no-p2p", 8}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
