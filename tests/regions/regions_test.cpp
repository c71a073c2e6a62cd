#include <atomic>
#include <latch>
#include <numeric>
#include <thread>

#include "riser/vgpu.hpp"
#include "tests/regions/litmus.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/rigs.hpp"

namespace riser::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Coherence : public testing::TestWithParam<Cluster> {};

TEST_P(Coherence, LitmusTestsAndRandomProgramsMatchTheSequentialReference) {
  for (const Cluster& cluster : under_seeds(GetParam())) {
    run_region_ranks(cluster, [&](RegionRank rank) {
      word_litmus_tests(rank);
      bulk_litmus_tests(rank);
      atomic_litmus_tests(rank);
      for (std::uint64_t i = 0; i < 3; ++i) random_program(rank, 3 * seed_of(cluster) + i);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Cards, Coherence, testing::ValuesIn(every_rig()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Host, Coherence,
                         testing::Values(Cluster{kHostRanks, 4},
                                         Cluster{kHostRanks, 3, Spread::processes}),
                         testing::PrintToStringParamName());

class Regions : public testing::TestWithParam<Cluster> {
 protected:
  static Cluster with(const Environment& extra) {
    return {GetParam().rig, GetParam().ranks, GetParam().spread, extra};
  }
};

TEST_P(Regions, PlaceTheirPagesAsAsked) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    const auto homes = [&](const RegionOptions& options) {
      const Region region(rank.comm, options);
      EXPECT_EQ(region.page_bytes(), 4096);
      std::vector<int> ranks;
      for (std::size_t offset = 0; offset < region.bytes(); offset += 4096)
        ranks.push_back(region.home_of(offset));
      return ranks;
    };
    EXPECT_THAT(homes({.bytes = 22'000}), ElementsAre(0, 0, 1, 1, 2, 2));
    EXPECT_THAT(homes({.bytes = 22'000, .homes = Homes::interleaved}),
                ElementsAre(0, 1, 2, 0, 1, 2));
    EXPECT_THAT(homes({.bytes = 9000,
                       .homes = Homes::placed,
                       .place = [](std::size_t offset) { return offset == 4096 ? 0 : 2; }}),
                ElementsAre(2, 0, 2));
  });
}

TEST_P(Regions, AreReadAndWrittenFromTheHost) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    std::vector<std::uint32_t> written(300'001);
    std::iota(written.begin(), written.end(), 7);
    std::vector<std::uint32_t> seen(written.size() + 2, 1);
    Region region(rank.comm, {.bytes = 4 * seen.size(), .homes = Homes::interleaved});
    if (rank.self.rank == 1) region.write(4, std::as_bytes(std::span(written)));
    region.barrier();
    region.read(0, std::as_writable_bytes(std::span(seen)));
    EXPECT_EQ(seen.front() + seen.back(), 0) << "a region starts as zeros";
    EXPECT_TRUE(std::ranges::equal(written, std::span(seen).subspan(1, written.size())));
  });
}

TEST_P(Regions, RefuseHostCallsOutOfRange) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    Region region(rank.comm, {.bytes = 100});
    std::array<std::byte, 8> data{std::byte{1}};
    EXPECT_THAT([&] { region.write(96, data); },
                FailsWith(ErrorCode::invalid_argument,
                          "8 bytes at offset 96 reach outside the region's 100"));
    EXPECT_THAT([&] { region.read(SIZE_MAX - 3, data); },
                FailsWith(ErrorCode::invalid_argument, "outside"));
    EXPECT_THAT([&] { return region.home_of(100); },
                FailsWith(ErrorCode::invalid_argument, "offset 100 is outside"));
    region.barrier();
    region.read(92, data);
    EXPECT_THAT(data, Each(std::byte{0}));
  });
}

TEST_P(Regions, FailAlikeOnAllRanksAndLeaveTheCommunicatorWorking) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    const bool odd = rank.self.rank == 2;
    const auto making = [&](RegionOptions options) {
      return [&, options = std::move(options)] { return Region(rank.comm, options); };
    };
    EXPECT_THAT(making({.bytes = odd ? 0U : 8U}),
                FailsWith(ErrorCode::invalid_argument, "rank 2: bytes is 0"));
    EXPECT_THAT(making({.bytes = 8, .page_bytes = 1000}),
                FailsWith(ErrorCode::invalid_argument, "page_bytes is 1000"));
    EXPECT_THAT(making({.bytes = SIZE_MAX - 3}),
                FailsWith(ErrorCode::invalid_argument, "more than 16777216 pages"));
    EXPECT_THAT(making({.bytes = 8, .homes = Homes::placed}),
                FailsWith(ErrorCode::invalid_argument, "place"));
    EXPECT_THAT(
        making({.bytes = 8, .homes = Homes::placed, .place = [](std::size_t) { return 3; }}),
        FailsWith(ErrorCode::invalid_argument, "on rank 3"));
    EXPECT_THAT(making({.bytes = 8, .locks = 1 << 20}),
                FailsWith(ErrorCode::invalid_argument, "locks is 1048576"));
    EXPECT_THAT(making({.bytes = odd ? 12U : 8U}),
                FailsWith(ErrorCode::invalid_usage, "rank 2 for 12 bytes"));
    EXPECT_THAT(making({.bytes = 20'000, .homes = odd ? Homes::blocked : Homes::interleaved}),
                FailsWith(ErrorCode::invalid_usage, "disagree"));
    const bool in_vram = GetParam().rig == "p2p";
    EXPECT_THAT(making({.bytes = std::size_t{1} << 42, .page_bytes = 16 << 20}),
                FailsWith(in_vram ? ErrorCode::hip : ErrorCode::system, "rank 0: cannot allocate"));
    message_passing(rank);
  });
}

TEST_P(Regions, ReportAKernelsBadOffsetsAndIndices) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    const auto expect = [&](const std::string& text,
                            const std::function<void(Script&, Agent)>& misuse) {
      Region region(rank.comm, {.bytes = 1000});
      Script script(rank.self, 1);
      misuse(script, {rank.self.rank});
      EXPECT_THAT(script.execute(region), Each(0));
      EXPECT_THAT([&] { region.check(); }, FailsWith(ErrorCode::invalid_usage, text));
    };
    expect("16 bytes at offset 992", [](Script& script, Agent me) { script.read(me, 992, 4, 16); });
    expect("8 bytes at offset 4,", [](Script& script, Agent me) { script.write(me, 4, 2, 8); });
    expect("4 bytes at offset 2,",
           [](Script& script, Agent me) { script.count(me, Op::fetch_add, 2, 1, 4); });
    expect("lock 16,", [](Script& script, Agent me) { script.emit(me, Op::lock, 16); });
    expect("lock 3,", [](Script& script, Agent me) { script.emit(me, Op::signal, 0, 1, 3); });
  });
}

TEST_P(Regions, CopyNothingOfARangeThatReachesOutside) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    Region region(rank.comm, {.bytes = 1000});
    Script script(rank.self, 1);
    script.read({rank.self.rank}, 996, 2, kBulk);
    EXPECT_THAT(script.execute(region), Each(0xdead'beef));
    EXPECT_THAT([&] { region.check(); },
                FailsWith(ErrorCode::invalid_usage, "copied 8 bytes at offset 996"));
  });
}

TEST_P(Regions, EndEveryWaitAtItsDeadlineAndNameTheRank) {
  in_child(with({{"RISER_TIMEOUT", "3"}}).environment(), [] {
    const bool on_cards = GetParam().on_cards();
    auto comms = Communicator::create_all(
        on_cards ? std::vector{Device::card(0), Device::card(1), Device::card(2)}
                 : std::vector(3, Device::host()));
    std::latch all_failed(3);
    on_threads(3, [&](int rank) {
      if (on_cards) hip::hipSetDevice(rank);
      const TestRank self{rank, 3, on_cards};
      Region first(comms[rank], {.bytes = 8});
      Region second(comms[rank], {.bytes = 8});
      Script script(self, 1);
      script.emit({0}, Op::lock, 5);
      script.barrier();
      script.emit({1}, Op::lock, 5);
      script.emit({2}, Op::wait, 7, 1, 0);
      script.execute(first);
      const std::array texts{"for rank 1 at barrier 1", "for rank 0 at lock 5",
                             "for rank 0 at signal 7"};
      EXPECT_THAT([&] { rank == 0 ? second.barrier() : first.check(); },
                  FailsWith(ErrorCode::remote, texts.at(rank)));
      all_failed.arrive_and_wait();
    });
  });
}

TEST_P(Regions, EndAChainOfWaitsForARankThatHasLeftButKeepItsLastSignal) {
  run_region_ranks(with({{"RISER_TIMEOUT", "0"}}), [](RegionRank rank) {
    Region region(rank.comm, {.bytes = 8});
    Script script(rank.self, 1);
    script.emit({0}, Op::lock, 5);
    script.hand_over({0}, {1});
    if (rank.self.rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(300));
    script.run(region);
    if (rank.self.rank == 0) return;
    script.emit({1}, Op::lock, 5);
    script.emit({2}, Op::wait, 7, 1, 1);
    script.execute(region);
    EXPECT_THAT([&] { region.check(); }, FailsWith(ErrorCode::remote, "rank 0 (process"));
  });
}

TEST_P(Regions, StopWaitingWhenTheCommunicatorIsAborted) {
  const auto aborted = shared_with_children<std::atomic<bool>>();
  run_region_ranks(with({{"RISER_TIMEOUT", "0"}}), [&](RegionRank rank) {
    Region region(rank.comm, {.bytes = 8});
    if (rank.self.rank != 0) {
      EXPECT_TRUE(eventually([&] { return aborted->load(); }));
      return;
    }
    const std::jthread aborter([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      rank.comm.abort();
    });
    EXPECT_THAT([&] { region.barrier(); }, FailsWith(ErrorCode::invalid_usage, "aborted"));
    *aborted = true;
  });
}

INSTANTIATE_TEST_SUITE_P(All, Regions,
                         testing::Values(Cluster{kHostRanks, 3},
                                         Cluster{"p2p", 3, Spread::processes}, Cluster{"p2p", 3},
                                         Cluster{"no-p2p", 3}),
                         testing::PrintToStringParamName());

TEST(RegionMemory, MayBeLargerThanAnyCardButNotThanAll) {
  run_region_ranks(
      {"p2p", 3, Spread::processes, {{"RISER_VGPU_VRAM_MIB", "96"}}}, [](RegionRank rank) {
        constexpr std::size_t kMiB = 1 << 20;
        EXPECT_THAT([&] { Region(rank.comm, {.bytes = 300 * kMiB}); },
                    FailsWith(ErrorCode::hip, "bytes of uncached VRAM: out of memory"));
        EXPECT_THAT(
            [&] {
              Region(rank.comm,
                     {.bytes = 60 * kMiB, .cache_bytes = rank.self.rank == 1 ? 100 * kMiB : 0});
            },
            FailsWith(ErrorCode::hip, "rank 1: cannot allocate"));
        Region region(rank.comm, {.bytes = 120 * kMiB, .cache_bytes = kMiB});
        Script script(rank.self, 1);
        for (std::size_t offset = 0; offset < 120 * kMiB; offset += 10 * kMiB)
          script.write({0}, offset + 10 * kMiB - 16, 4);
        script.barrier();
        for (std::size_t offset = 0; offset < 120 * kMiB; offset += 10 * kMiB)
          script.read({2}, offset + 10 * kMiB - 16, 4);
        script.run(region);
      });
}

TEST(RegionMemory, StaysWithinTheBudget) {
  run_region_ranks({"p2p", 2, Spread::processes}, [](RegionRank rank) {
    const auto vram_with = [&](std::size_t budget) {
      const Region region(rank.comm, {.bytes = 8 << 20, .cache_bytes = budget});
      std::size_t free = 0;
      std::size_t total = 0;
      EXPECT_HIP(hipMemGetInfo(&free, &total));
      return total - free;
    };
    const std::size_t without = vram_with(0);
    const std::size_t cache = vram_with(1'000'000) - without;
    EXPECT_LE(cache, 1'000'000);
    EXPECT_GT(cache, 900'000);
  });
}

TEST(RegionCache, HoldsNineTenthsOfItsBudgetAsData) {
  run_region_ranks({"p2p", 2}, [](RegionRank rank) {
    for (const std::size_t page_bytes : {0, 512, 64 << 10}) {
      const RegionOptions options{.bytes = 20 << 20, .page_bytes = page_bytes};
      const Region region(rank.comm, options);
      EXPECT_GE(region.view().tables.cache_sets * detail::kCacheWays * region.page_bytes(),
                0.9 * static_cast<double>(options.cache_bytes));
    }
  });
}

TEST(RegionCache, StaysRightWhenASetRunsOutOfGenerations) {
  run_region_ranks({"p2p", 2}, [](RegionRank rank) {
    Region region(rank.comm, {.bytes = 40 * 256, .page_bytes = 256, .cache_bytes = 1200});
    ASSERT_EQ(region.view().tables.cache_sets, 1);
    const std::array<std::uint64_t, 4> tags{0xffff'fff6, 0xffff'fff7, 0xffff'fff8, 0xffff'fff9};
    EXPECT_HIP(hipMemcpy(region.view().tables.tags, tags.data(), sizeof tags, hip::Copy::inferred));
    Script script(rank.self, 1);
    for (int round = 0; round < 4; ++round) {
      script.write({0}, 0, 20 * 64);
      script.barrier();
      for (int page = 0; page < 20; ++page) script.read({1}, page * 256, 64);
      script.barrier();
    }
    script.run(region);
  });
}

TEST(BrokenRegion, SignalsNobody) {
  run_region_ranks({"p2p", 1}, [](RegionRank rank) {
    Region region(rank.comm, {.bytes = 8});
    Script script(rank.self, 1);
    script.write({0}, 8, 1);
    script.hand_over({0}, {0});
    script.read({0}, 0, 1);
    EXPECT_THAT(script.execute(region), ElementsAre(0xdead'beef)) << "the kernel went on";
  });
}

class RegionTraffic : public testing::TestWithParam<Cluster> {};

TEST_P(RegionTraffic, IsOnlyForWordsNotYetReadOfPagesThatChanged) {
  run_region_ranks(GetParam(), [](RegionRank rank) {
    constexpr std::uint64_t kPage = 4096;
    Region region(rank.comm, {.bytes = 40 * kPage,
                              .homes = Homes::placed,
                              .place = [](std::size_t) { return 0; },
                              .cache_bytes = 100 * kPage});
    Script script(rank.self, 1);
    const auto fetched_by_reading_all = [&] {
      script.barrier();
      script.run(region);
      const int home = GetParam().rig == "p2p" ? 0 : -1;
      const std::uint64_t before = riser_vgpu_traffic(1, home).payload_read;
      script.read({1}, 0, 10 * kPage, 16);
      script.barrier();
      script.run(region);
      return riser_vgpu_traffic(1, home).payload_read - before;
    };
    const std::uint64_t first = fetched_by_reading_all();
    const std::uint64_t second = fetched_by_reading_all();
    script.write({2}, 7 * kPage + 8, 1);
    script.write({0}, 30 * kPage, 1);
    const std::uint64_t third = fetched_by_reading_all();
    const std::uint64_t fourth = fetched_by_reading_all();
    if (rank.self.rank != 1) return;
    EXPECT_THAT((std::array{first, second, third, fourth}),
                ElementsAre(40 * kPage, 0, 2 * kPage, 0));
  });
}

INSTANTIATE_TEST_SUITE_P(All, RegionTraffic,
                         testing::Values(Cluster{"p2p", 3}, Cluster{"no-p2p", 3}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
