// What a collective on a card asks of the HIP runtime and of the heap.
#include <gmock/gmock.h>

#include <cstdlib>
#include <deque>
#include <set>

#include "exec/device/work.hpp"
#include "perf/runtime_spy.hpp"
#include "tests/support/checked_call.hpp"

namespace {
thread_local int allocations = 0;
}

// These are not inlined, as GCC would take them for a mismatched pair.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  if (riser::RuntimeSpy::watches()) ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace riser::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Field;

constexpr std::string_view kLaunch = "hipExtModuleLaunchKernel";
constexpr std::string_view kPlainLaunch = "hipModuleLaunchKernel";
constexpr std::string_view kRecord = "hipEventRecord";
constexpr std::string_view kWait = "hipStreamWaitEvent";

/// One rank's.
struct Demands {
  std::vector<std::string_view> calls;  ///< All but those that only ask, or select a card.
  int allocations = 0;
  unsigned workgroups = 0;
  bool is_small = false;
  Work work{};  ///< Of the general kernel.
};

Demands demands_of(const std::function<void()>& body) {
  const std::set<std::string_view> free{"hipGetDevice", "hipSetDevice", "hipPointerGetAttributes",
                                        "hipStreamGetCaptureInfo_v2"};
  Demands demands;
  const RuntimeSpy spy([&](const RuntimeCall& call) {
    if (!free.contains(call.name)) demands.calls.push_back(call.name);
    if (call.name != kLaunch) return;
    demands.workgroups = call.workgroups;
    demands.is_small = call.kernel.starts_with("riser_small_");
    if (!demands.is_small)
      demands.work = static_cast<const WorkList*>(call.first_argument)->short_list[0];
  });
  allocations = 0;
  body();
  demands.allocations = allocations;
  return demands;
}

/// Runs the case on every rank, and checks its result.
std::vector<Demands> run(const std::vector<TestRank>& ranks, const Case& spec,
                         bool grouped = false) {
  std::deque<CheckedCall> calls;
  for (const TestRank& rank : ranks) {
    select(rank);
    calls.emplace_back(rank, spec);
  }
  std::vector<Demands> demands;
  demands.reserve(calls.size());
  for (const CheckedCall& call : calls) {
    demands.push_back(demands_of([&] {
      if (grouped) ncclGroupStart();
      EXPECT_NCCL(call.start());
      if (grouped) ncclGroupEnd();
    }));
  }
  for (const TestRank& rank : ranks) {
    select(rank);
    EXPECT_NCCL(rank.finish());
  }
  for (const CheckedCall& call : calls) call.verify();
  return demands;
}

std::ostream& operator<<(std::ostream& out, const Demands& demands) {
  return out << testing::PrintToString(demands.calls) << ", " << demands.allocations
             << " allocations, " << demands.workgroups << " workgroups";
}

auto all_call(auto... names) { return Each(Field(&Demands::calls, ElementsAre(names...))); }

TEST(Enqueue, TakesOneLaunchAndAllocatesNothing) {
  for (const Cluster& cluster : {Cluster{"p2p", 3}, Cluster{"no-p2p", 3}}) {
    in_child(cluster.environment(), [&] {
      const auto ranks = init_all(cluster);
      for (int kind = 0; kind < static_cast<int>(Kind::shift); ++kind) {
        for (const std::size_t count : {2, 20'000}) {
          const auto demands =
              run(ranks, {static_cast<Kind>(kind), count, count == 2 ? ncclFloat32 : ncclInt64});
          EXPECT_THAT(demands, all_call(kLaunch)) << kind << ' ' << count;
          EXPECT_THAT(demands, Each(Field(&Demands::allocations, 0))) << kind << ' ' << count;
        }
      }
      EXPECT_THAT(run(ranks, {Kind::all_reduce, 2}, true), all_call(kLaunch));
      EXPECT_THAT(run(ranks, {.kind = Kind::shift, .count = 2, .root = 1}), all_call(kLaunch));
    });
  }
}

TEST(Enqueue, TheSpyNoticesAllocations) {
  in_child({{"RISER_VGPU", "p2p:1"}}, [] {
    const Demands demands = demands_of([] { init_all({"p2p", 1}); });
    EXPECT_GT(demands.allocations, 0);
    EXPECT_THAT(demands.calls, testing::Contains("hipStreamCreateWithFlags"));
  });
}

void change_streams(std::vector<TestRank>& ranks) {
  for (TestRank& rank : ranks) {
    select(rank);
    rank.stream = new_stream();
  }
}

void capture_once(const std::vector<TestRank>& ranks, const Case& spec) {
  for (const TestRank& rank : ranks) {
    select(rank);
    const CheckedCall call(rank, spec);
    EXPECT_HIP(hipGraphExecDestroy(capture(rank.stream, [&] { EXPECT_NCCL(call.start()); })));
  }
}

TEST(Enqueue, WaitsForAnEventOnlyAfterAChangeOfStream) {
  in_child({{"RISER_VGPU", "p2p:2"}}, [] {
    auto ranks = init_all({"p2p", 2});
    const Case spec{Kind::all_reduce, 2};
    run(ranks, spec);
    change_streams(ranks);
    EXPECT_THAT(run(ranks, spec), all_call(kWait, kLaunch));
    EXPECT_THAT(run(ranks, spec), all_call(kLaunch));
    capture_once(ranks, spec);
    EXPECT_THAT(run(ranks, spec), all_call(kLaunch));
  });
}

TEST(Enqueue, WithGraphMixingRecordsAnEventAndWaitsForTheReplays) {
  in_child({{"RISER_VGPU", "p2p:2"}, {"NCCL_GRAPH_MIXING_SUPPORT", "1"}}, [] {
    auto ranks = init_all({"p2p", 2});
    const Case spec{Kind::all_reduce, 2};
    EXPECT_THAT(run(ranks, spec), all_call(kPlainLaunch, kRecord));
    capture_once(ranks, spec);
    EXPECT_THAT(run(ranks, spec), all_call(kWait, kPlainLaunch, kRecord));
    change_streams(ranks);
    EXPECT_THAT(run(ranks, spec), all_call(kWait, kWait, kPlainLaunch, kRecord));
  });
}

TEST(Enqueue, TheHotCallsTakeSmallKernels) {
  for (const Cluster& cluster : {Cluster{"p2p", 2}, Cluster{"no-p2p", 3}, Cluster{"mixed", 8}}) {
    in_child(cluster.environment(), [&] {
      const auto ranks = init_all(cluster);
      const auto are_small = [](bool small) { return Each(Field(&Demands::is_small, small)); };
      for (const ncclDataType_t type : {ncclFloat16, ncclBfloat16, ncclFloat32}) {
        for (const std::size_t count : {2, 8192})
          EXPECT_THAT(run(ranks, {Kind::all_reduce, count, type}), are_small(true)) << count;
      }
      EXPECT_THAT(run(ranks, {Kind::all_gather, 1000, ncclUint8}), are_small(true));
      EXPECT_THAT(run(ranks, {Kind::all_reduce, 2, ncclFloat32, ncclMax}), are_small(false));
      EXPECT_THAT(run(ranks, {Kind::all_reduce_with_bias, 2, ncclFloat32}), are_small(false));
    });
  }
}

TEST(Enqueue, ACallGetsWorkgroupsByItsSizeUpToTheCountOfProcessors) {
  for (const unsigned processors : {14, 32, 48}) {
    in_child({{"RISER_VGPU", "p2p:2"}, {"RISER_VGPU_PROCESSORS", std::to_string(processors)}}, [&] {
      const auto ranks = init_all({"p2p", 2});
      const auto expect_groups = [&](Kind kind, std::size_t bytes, unsigned groups) {
        EXPECT_THAT(run(ranks, {kind, bytes / 4, ncclFloat32}),
                    Each(Field(&Demands::workgroups, groups)))
            << static_cast<int>(kind) << ' ' << bytes;
      };
      for (int kind = 0; kind < static_cast<int>(Kind::shift); ++kind) {
        for (const std::size_t bytes : {4U, kLLChunkBytes})
          expect_groups(static_cast<Kind>(kind), bytes, 1);
      }
      expect_groups(Kind::all_reduce, 4 << 10, 3);
      expect_groups(Kind::all_reduce, 16 << 10, 10);
      expect_groups(Kind::all_reduce, 56 << 10, processors == 14 ? 11 : kMaxChannels);
      expect_groups(Kind::all_reduce, 128 << 10, kSimpleChannels);
    });
  }
}

/// The cards that a kernel writes to, in the order of the tables that it was given.
std::vector<int> destinations_of(const Work& work) {
  std::vector<int> cards;
  for (const BoundStep& step : from_card(work.steps + work.job.first_step, work.job.step_count)) {
    for (std::uint32_t i = 0; i < step.target_count; ++i) {
      if (!is_queue(step.targets[i])) continue;
      const auto end = from_card(work.ends + step.targets[i], 1).front().simple[0];
      hip::PointerAttributes attributes{};
      EXPECT_HIP(hipPointerGetAttributes(&attributes, end.slots));
      cards.push_back(attributes.device);
    }
  }
  return cards;
}

TEST(Enqueue, NoTwoCardsWriteToOneInTheSameTurn) {
  constexpr int kRanks = 5;
  for (const char* algorithm : {"oneshot", "twoshot", "ring", "hierarchical"}) {
    const Cluster cluster{"p2p", kRanks, Spread::threads, {{"RISER_ALGO", algorithm}}};
    in_child(cluster.environment(), [&] {
      const auto ranks = init_all(cluster);
      for (const Kind kind :
           {Kind::all_reduce, Kind::all_gather, Kind::reduce_scatter, Kind::all_to_all}) {
        std::map<int, std::set<int>> by_turn;
        for (const Demands& rank : run(ranks, {kind, 4001, ncclUint8})) {
          int turn = 0;
          for (const int card : destinations_of(rank.work)) by_turn[turn++].insert(card);
        }
        EXPECT_GE(by_turn.size(), kRanks - 1);
        EXPECT_THAT(by_turn, Each(testing::Pair(testing::_, testing::SizeIs(kRanks))))
            << algorithm << ' ' << static_cast<int>(kind);
      }
    });
  }
}

}  // namespace
}  // namespace riser::test
