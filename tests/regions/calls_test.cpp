// A region's calls that need no kernel of the user's.
#include <array>
#include <numeric>

#include "riser/region.h"
#include "riser/vgpu.hpp"
#include "tests/regions/workloads.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/outcomes.hpp"

namespace riser::test {
namespace {

Output bytes_in(const Buffer& buffer, std::size_t bytes) {
  return {buffer.data(), bytes, DataType::uint8};
}

Input bytes_from(const Buffer& buffer, std::size_t bytes) {
  return {buffer.data(), bytes, DataType::uint8};
}

/// Ranks write neighbouring rows at once, while all have copies of them.
void check_rows(RegionRank rank, const Table& table, const RegionOptions& options,
                std::mt19937& random) {
  const TestRank& self = rank.self;
  Region region(rank.comm, options);
  Bytes memory(options.bytes);
  const auto row_at = [&](std::size_t row) {
    return std::span(memory).subspan(table.offset + row * table.row_bytes, table.row_bytes);
  };
  for (int round = 0; round < 3; ++round) {
    std::vector<std::int64_t> written;
    Bytes values;
    for (std::size_t row = 0; row < table.rows; ++row) {
      if (random() % 3 == 0) continue;
      for (std::byte& byte : row_at(row)) byte = static_cast<std::byte>(random());
      if ((row + round) % self.size != self.rank) continue;
      written.push_back(static_cast<std::int64_t>(row));
      std::ranges::copy(row_at(row), std::back_inserter(values));
    }
    std::vector<std::int32_t> read(2 * table.rows);
    Bytes expected;
    for (std::int32_t& row : read) {
      row = static_cast<std::int32_t>(random() % table.rows);
      std::ranges::copy(row_at(row), std::back_inserter(expected));
    }
    const Indices write_indices(self, written);
    const Indices read_indices(self, read);
    const Buffer input(self, values, round);
    const Buffer first(self, Bytes(expected.size()), round);
    const Buffer second(self, Bytes(expected.size()));
    const Buffer whole(self, Bytes(memory.size()));
    region.scatter(table, write_indices, bytes_from(input, values.size()), self.stream);
    region.enqueue_barrier(self.stream);
    region.gather(table, read_indices, bytes_in(first, expected.size()), self.stream);
    region.get(0, bytes_in(whole, memory.size()), self.stream);
    region.gather(table, read_indices, bytes_in(second, expected.size()), self.stream);
    region.enqueue_barrier(self.stream);
    finish_calls(self, region);
    EXPECT_TRUE(same_bytes(first.read(), expected)) << table.row_bytes;
    EXPECT_TRUE(same_bytes(second.read(), expected)) << table.row_bytes;
    EXPECT_TRUE(same_bytes(whole.read(), memory)) << table.row_bytes;
  }
}

class RegionCalls : public testing::TestWithParam<Cluster> {};

TEST_P(RegionCalls, MoveRowsOfAnySizeAndAlignment) {
  const std::uint64_t seed = seed_of_this_test();
  run_region_ranks(GetParam(), [&](RegionRank rank) {
    std::mt19937 random(seed);
    for (const Table table : {Table{1, 0, 90}, Table{6, 250, 50}, Table{20, 4, 40},
                              Table{256, 0, 70}, Table{301, 7, 9}, Table{20'000, 16, 3}}) {
      const std::size_t page_bytes = table.row_bytes > 1000 ? 32 << 10 : 256;
      check_rows(rank, table,
                 {.bytes = table.offset + table.rows * table.row_bytes,
                  .page_bytes = page_bytes,
                  .homes = static_cast<Homes>(random() % 2),
                  .cache_bytes = rank.self.rank == 1 ? 5 * page_bytes : 1 << 20},
                 random);
    }
    // Runs of pages in one home, which a host rank copies at once.
    const auto place = [&](std::size_t offset) {
      return std::array{0, 0, 0, 1, 1, 0, 2, 2, 2, 0, 1}.at(offset / 256) % rank.self.size;
    };
    check_rows(rank, {901, 7, 3},
               {.bytes = 2710, .page_bytes = 256, .homes = Homes::placed, .place = place}, random);
  });
}

TEST_P(RegionCalls, AddRowsOfEveryTypeFromAllRanksAtOnce) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    for (int type = 0; type <= static_cast<int>(DataType::bfloat16); ++type)
      check_sums(rank, static_cast<DataType>(type), type % 3 == 0 ? 3 : 41, 1);
    check_sums(rank, DataType::float32, 130);
    check_contended_sums(rank);
  });
}

TEST_P(RegionCalls, AreOrderedByAReleaseAnyCollectiveAndAnAcquire) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    const TestRank& self = rank.self;
    Region region(rank.comm, {.bytes = 3000, .page_bytes = 256});
    for (int round = 0; round < 2 * self.size; ++round) {
      const Bytes message(2999, static_cast<std::byte>(1 + round));
      const Buffer input(self, message);
      const Buffer output(self, Bytes(message.size()));
      const Buffer token(self, Bytes(1));
      if (round % self.size == self.rank) {
        region.put(1, bytes_from(input, message.size()), self.stream);
        region.release(self.stream);
      }
      rank.comm.all_reduce(bytes_from(token, 1), bytes_in(token, 1), ReduceOp::sum, self.stream);
      region.acquire(self.stream);
      region.get(1, bytes_in(output, message.size()), self.stream);
      region.barrier(self.stream);
      EXPECT_TRUE(same_bytes(output.read(), message));
    }
  });
}

TEST_P(RegionCalls, NameABadIndexAndWriteNothing) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    const TestRank& self = rank.self;
    for (const std::int64_t bad : {std::int64_t{600}, std::int64_t{-1}, INT64_MAX}) {
      Region region(rank.comm, {.bytes = 4000});
      std::vector<std::int64_t> rows(600);
      std::iota(rows.begin(), rows.end(), 0);
      rows[599] = bad;
      const Indices indices(self, rows);
      const Buffer ones(self, Bytes(2400, std::byte{1}));
      const Buffer token(self, Bytes(1));
      const auto misuse = [&] {
        const Table table{4, 0, 600};
        if (bad < 0) region.scatter_add(table, indices, bytes_from(ones, 2400), self.stream);
        if (bad > 0) region.scatter(table, indices, bytes_from(ones, 2400), self.stream);
        finish_calls(self, region);
      };
      if (self.rank == 0) {
        EXPECT_THAT(misuse,
                    FailsWith(self.on_card ? ErrorCode::invalid_usage : ErrorCode::invalid_argument,
                              "indices[599] of rank 0 is " + std::to_string(bad) +
                                  ", but the table has 600 rows"));
      }
      rank.comm.all_reduce(bytes_from(token, 1), bytes_in(token, 1), ReduceOp::sum, self.stream);
      if (self.rank == 0) continue;
      Bytes seen(4000, std::byte{2});
      region.read(0, seen, self.stream);
      EXPECT_TRUE(same_bytes(seen, Bytes(4000)));
    }
  });
}

TEST_P(RegionCalls, RefuseBadArgumentsAndGoOn) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    Region region(rank.comm, {.bytes = 100});
    const Buffer buffer(rank.self, Bytes(16));
    const Indices<std::int32_t> two(rank.self, {0, 1});
    const auto refused = [](const std::function<void()>& call, const std::string& text) {
      EXPECT_THAT(call, FailsWith(ErrorCode::invalid_argument, text));
    };
    const Output out = bytes_in(buffer, 16);
    refused([&] { region.get(85, out); }, "16 bytes at offset 85 reach outside");
    refused([&] { region.put(0, {nullptr, 1, DataType::uint8}); }, "is null");
    refused([&] { region.gather({4}, two, out); }, "has 16 bytes, but it must hold 2 rows of 4");
    refused([&] { region.gather({8, 0, 13}, two, out); }, "13 rows of 8 bytes at offset 0");
    refused([&] { region.gather({8, 96}, two, out); }, "8 bytes at offset 96");
    refused([&] { region.gather({8}, {buffer.data(), 2, DataType::float32}, out); }, "int32");
    refused([&] { region.gather({8}, {buffer.data(), 2, DataType::int32}, out); }, "overlaps");
    refused([&] { region.scatter_add({8, 2}, two, {buffer.data(), 4, DataType::float32}); },
            "not aligned");
    refused([&] { region.scatter_add({8}, two, {buffer.data(), 16, DataType::float8_e4m3}); },
            "cannot add");
    region.barrier();
  });
}

TEST_P(RegionCalls, WorkFromCAndInAGraph) {
  run_ranks(GetParam(), [](TestRank& self) {
    riserRegionOptions_t options = RISER_REGION_OPTIONS_INITIALIZER;
    riserRegion_t region = nullptr;
    options.bytes = 64;
    options.homes = self.rank == 1 ? 7 : RISER_HOMES_INTERLEAVED;
    expect_error(riserRegionCreate(self.comm, &options, &region), ncclInvalidArgument,
                 "homes is 7");
    options.homes = RISER_HOMES_INTERLEAVED;
    EXPECT_NCCL(riserRegionCreate(self.comm, &options, &region));
    const riserTable_t table{4, 0, 0};
    const Buffer indices(self, as_bytes_of<int>({15, 15}));
    const Buffer ones(self, as_bytes_of<int>({1, 1}));
    const Buffer seen(self, Bytes(8));
    const auto step = [&] {
      EXPECT_NCCL(riserRegionScatterAdd(region, &table, indices.data(), 2, ncclInt32, ones.data(),
                                        ncclInt32, self.stream));
      EXPECT_NCCL(riserRegionBarrier(region, self.stream));
      EXPECT_NCCL(riserRegionGather(region, &table, indices.data(), 2, ncclInt32, seen.data(),
                                    self.stream));
      EXPECT_NCCL(riserRegionBarrier(region, self.stream));
    };
    // Another thread's hipMemcpy would invalidate the capture.
    EXPECT_NCCL(riserRegionBarrier(region, self.stream));
    EXPECT_NCCL(self.finish());
    hip::GraphExec graph =
        self.on_card ? capture(self.stream, step, hip::CaptureMode::thread_local_only) : nullptr;
    for (int round = 1; round <= 3; ++round) {
      if (self.on_card) {
        EXPECT_HIP(hipGraphLaunch(graph, self.stream));
      } else {
        step();
      }
      EXPECT_NCCL(self.finish());
      EXPECT_TRUE(same_bytes(seen.read(), as_bytes_of(std::vector(2, 2 * round * self.size))));
    }
    EXPECT_NCCL(riserRegionCheck(region));
    EXPECT_NCCL(riserRegionDestroy(region));
    expect_error(riserRegionRelease(region, self.stream), ncclInvalidArgument, "destroyed");
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, RegionCalls,
    testing::Values(Cluster{kHostRanks, 3, Spread::processes}, Cluster{"reordering-p2p", 3},
                    Cluster{"no-p2p", 3, Spread::threads, {{"RISER_VGPU_ARCH", "gfx1201,gfx906"}}}),
    testing::PrintToStringParamName());

/// What card 0 does during a call: beyond itself, and to its own VRAM with atomic accesses.
struct RegionCost {
  std::uint64_t link_bytes = 0;
  std::uint64_t link_accesses = 0;
  std::uint64_t own_flag_reads = 0;
};

RegionCost region_cost_of(RegionRank rank, const Region& region,
                          const std::function<void()>& call) {
  const auto sum = [](RiserVgpuTraffic traffic) {
    return traffic.payload_read + traffic.payload_written + traffic.flags_read +
           traffic.flags_written;
  };
  const auto so_far = [&] {
    RegionCost cost{.own_flag_reads = riser_vgpu_accesses(0, 0).flags_read};
    for (int home = kHost; home < rank.self.size; home += home == kHost ? 2 : 1) {
      cost.link_bytes += sum(riser_vgpu_traffic(0, home));
      cost.link_accesses += sum(riser_vgpu_accesses(0, home));
    }
    return cost;
  };
  const RegionCost before = so_far();
  call();
  finish_calls(rank.self, region);
  const RegionCost after = so_far();
  return {after.link_bytes - before.link_bytes, after.link_accesses - before.link_accesses,
          after.own_flag_reads - before.own_flag_reads};
}

class RegionCosts : public testing::TestWithParam<Cluster> {};

TEST_P(RegionCosts, AreThoseOfTheManual) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    constexpr std::size_t kRows = 128;
    constexpr std::size_t kRowBytes = 512;
    constexpr std::size_t kBytes = kRows * kRowBytes;
    const TestRank& self = rank.self;
    Region region(rank.comm, {.bytes = kBytes,
                              .page_bytes = kRowBytes,
                              .homes = Homes::placed,
                              .place = [](std::size_t) { return 1; }});
    if (self.rank != 0) return;
    std::vector<std::int32_t> rows(kRows);
    std::iota(rows.rbegin(), rows.rend(), 0);
    const Indices indices(self, rows);
    const Buffer buffer(self, Bytes(kBytes));
    const auto gather = [&] {
      region.gather({kRowBytes}, indices, bytes_in(buffer, kBytes), self.stream);
    };
    const auto acquire = [&] { region.acquire(self.stream); };
    const auto expect_bulk = [&](const std::function<void()>& call) {
      const RegionCost cost = region_cost_of(rank, region, call);
      EXPECT_GE(cost.link_bytes, kBytes);
      EXPECT_LE(cost.link_bytes, 1.03 * kBytes);
      EXPECT_LE(cost.link_accesses, 1.04 * kBytes / 16);
    };
    expect_bulk([&] {
      region.put(0, bytes_from(buffer, kBytes), self.stream);
      region.release(self.stream);
    });
    region_cost_of(rank, region, acquire);
    expect_bulk(gather);

    const RegionCost idle = region_cost_of(rank, region, acquire);
    EXPECT_EQ(idle.link_accesses, GetParam().rig == "p2p" ? 0 : self.size);
    EXPECT_LE(idle.own_flag_reads, 4 * self.size);
    const RegionCost hits = region_cost_of(rank, region, gather);
    EXPECT_EQ(hits.link_bytes, 0);
    EXPECT_LE(hits.own_flag_reads, 13 * kRows) << "a row's words are looked up one by one";
  });
}

INSTANTIATE_TEST_SUITE_P(All, RegionCosts, testing::Values(Cluster{"p2p", 4}, Cluster{"no-p2p", 4}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
