// Each rank is a process, since one thread's synchronous copy ruins every other's capture.
#include <gmock/gmock.h>

#include <deque>
#include <thread>

#include "tests/support/outcomes.hpp"

namespace riser::test {
namespace {

CheckedCall all_reduce(const TestRank& self, std::uint64_t seed) {
  return {self, {.kind = Kind::all_reduce, .count = 500, .seed = seed}};
}

void follow(hipStream_t stream, hipStream_t earlier) {
  hip::Event event = new_event();
  EXPECT_HIP(hipEventRecord(event, earlier));
  EXPECT_HIP(hipStreamWaitEvent(stream, event, 0));
}

/// Only rank 0's stream is held up, so a call that overtook would pair with the peer's first.
void expect_order_kept(const TestRank& self, hipStream_t other,
                       const std::function<void()>& start_both) {
  Gate gate(self.stream);
  if (self.rank != 0) gate.open();
  start_both();
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  if (self.rank == 0) gate.open();
  EXPECT_HIP(hipStreamSynchronize(other));
  EXPECT_NCCL(self.finish());
}

class Graphs : public testing::TestWithParam<Cluster> {};

TEST_P(Graphs, ReplayRandomCallsAndGroupsBetweenEagerOnes) {
  const std::uint64_t seed = seed_of_this_test();
  run_ranks(GetParam(), [&](TestRank& self) {
    std::deque<CheckedCall> calls;
    for (const Case& spec : random_cases(seed, 40, self.size, 10'000))
      calls.emplace_back(self, spec);
    hip::GraphExec graph = capture(self.stream, [&] {
      for (std::size_t i = 0; i < calls.size(); ++i) {
        if (i == 4 || i == 10) ncclGroupStart();
        EXPECT_NCCL(calls[i].start());
        if (i == 6 || i == 39) {
          EXPECT_NCCL(ncclGroupEnd());
        }
      }
    });
    for (int replay = 0; replay < 3; ++replay) {
      check_together(self, random_cases(seed + replay, 7, self.size, 10'000), replay % 2 == 0);
      for (const CheckedCall& call : calls) call.reset();
      EXPECT_HIP(hipGraphLaunch(graph, self.stream));
      EXPECT_NCCL(self.finish());
      for (const CheckedCall& call : calls) call.verify();
    }
    EXPECT_HIP(hipGraphExecDestroy(graph));
  });
}

TEST_P(Graphs, ReadInputsAndDeviceScalarsAtEachReplay) {
  run_ranks(GetParam(), [](TestRank& self) {
    int* numbers = to_card(std::vector{0, 0, 0});
    ncclRedOp_t op{};
    EXPECT_NCCL(ncclRedOpCreatePreMulSum(&op, numbers, ncclInt32, ncclScalarDevice, self.comm));
    hip::GraphExec graph = capture(self.stream, [&] {
      EXPECT_NCCL(
          ncclAllReduce(numbers + 1, numbers + 2, 1, ncclInt32, op, self.comm, self.stream));
    });
    EXPECT_NCCL(ncclRedOpDestroy(op, self.comm));
    for (int replay = 1; replay <= 30; ++replay) {
      EXPECT_HIP(
          hipMemcpy(numbers, std::array{replay, replay + 1}.data(), 8, hip::Copy::host_to_device));
      EXPECT_HIP(hipGraphLaunch(graph, self.stream));
      EXPECT_NCCL(self.finish());
      EXPECT_EQ(from_card(numbers + 2, 1)[0], self.size * replay * (replay + 1));
    }
  });
}

TEST_P(Graphs, WithMixingKeepTheirOrderWithCallsAndGraphsOnOtherStreams) {
  Cluster cluster = GetParam();
  cluster.extra["NCCL_GRAPH_MIXING_SUPPORT"] = "1";
  run_ranks(cluster, [](TestRank& self) {
    hipStream_t other = new_stream();
    const std::array calls{all_reduce(self, 1), all_reduce(self, 2)};
    std::array<hip::GraphExec, 2> graphs{};
    for (const int i : {0, 1})
      graphs[i] = capture(self.stream, [&] { EXPECT_NCCL(calls[i].start()); });
    for (const int replayed : {1, 2, 3}) {
      for (const CheckedCall& call : calls) call.reset();
      EXPECT_NCCL(self.finish());
      expect_order_kept(self, other, [&] {
        for (const int i : {0, 1}) {
          hipStream_t stream = i == 0 ? self.stream : other;
          if ((replayed >> i & 1) != 0) {
            EXPECT_HIP(hipGraphLaunch(graphs[i], stream));
          } else {
            EXPECT_NCCL(calls[i].start(stream));
          }
        }
      });
      for (const CheckedCall& call : calls) call.verify();
    }
  });
}

TEST_P(Graphs, LeaveEagerCallsInOrderAcrossStreams) {
  run_ranks(GetParam(), [](TestRank& self) {
    hipStream_t other = new_stream();
    const std::array calls{all_reduce(self, 1), all_reduce(self, 2)};
    expect_order_kept(self, other, [&] {
      EXPECT_NCCL(calls[0].start());
      EXPECT_NCCL(calls[1].start(other));
    });
    for (const CheckedCall& call : calls) call.verify();
  });
}

TEST_P(Graphs, ThatAreStillQueuedEndBeforeTheirCommunicator) {
  run_ranks(GetParam(), [](TestRank& self) {
    const CheckedCall call = all_reduce(self, 1);
    hip::GraphExec graph = capture(self.stream, [&] { EXPECT_NCCL(call.start()); });
    const auto dawdle = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); };
    EXPECT_HIP(hipLaunchHostFunc(self.stream, dawdle, nullptr));
    EXPECT_HIP(hipGraphLaunch(graph, self.stream));
    EXPECT_NCCL(ncclCommDestroy(std::exchange(self.comm, nullptr)));
    EXPECT_HIP(hipStreamSynchronize(self.stream));
    call.verify();
  });
}

TEST_P(Graphs, EndBeforeTheirCommunicatorWhileAnotherIsBusy) {
  run_ranks(GetParam(), [](TestRank& self) {
    TestRank other = self;
    EXPECT_NCCL(ncclCommSplit(self.comm, 0, self.rank, &other.comm, nullptr));
    const std::array calls{all_reduce(other, 1), all_reduce(self, 2)};
    hip::GraphExec graph = capture(self.stream, [&] { EXPECT_NCCL(calls[1].start()); });
    if (self.rank != 0) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_NCCL(calls[0].start());
    EXPECT_HIP(hipGraphLaunch(graph, self.stream));
    EXPECT_NCCL(ncclCommDestroy(std::exchange(self.comm, other.comm)));
    EXPECT_NCCL(self.finish());
    for (const CheckedCall& call : calls) call.verify();
  });
}

TEST_P(Graphs, KeepTheOrderOfCallsOnTheirBranches) {
  run_ranks(GetParam(), [](TestRank& self) {
    hipStream_t branch = new_stream();
    const std::array calls{all_reduce(self, 1), all_reduce(self, 2), all_reduce(self, 3),
                           all_reduce(self, 4)};
    const auto dawdle = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(50)); };
    hip::GraphExec graph = capture(self.stream, [&] {
      follow(branch, self.stream);
      if (self.rank == 0) hip::hipLaunchHostFunc(self.stream, dawdle, nullptr);
      EXPECT_NCCL(calls[0].start());
      EXPECT_NCCL(calls[1].start(branch));
      EXPECT_NCCL(ncclGroupStart());
      EXPECT_NCCL(calls[2].start());
      EXPECT_NCCL(calls[3].start(branch));
      EXPECT_NCCL(ncclGroupEnd());
      follow(self.stream, branch);
    });
    EXPECT_HIP(hipGraphLaunch(graph, self.stream));
    EXPECT_NCCL(self.finish());
    for (const CheckedCall& call : calls) call.verify();
  });
}

TEST_P(Graphs, LetEagerCallsGoOnDuringTheirCapture) {
  run_ranks(GetParam(), [](TestRank& self) {
    hipStream_t other = new_stream();
    const std::array calls{all_reduce(self, 1), all_reduce(self, 2), all_reduce(self, 3)};
    hip::GraphExec graph = nullptr;
    expect_order_kept(self, other, [&] {
      EXPECT_NCCL(calls[0].start());
      graph = capture(self.stream, [&] {
        EXPECT_NCCL(calls[2].start());
        EXPECT_NCCL(calls[1].start(other));
      });
    });
    EXPECT_HIP(hipGraphLaunch(graph, self.stream));
    EXPECT_NCCL(self.finish());
    EXPECT_HIP(hipGetLastError());
    for (const CheckedCall& call : calls) call.verify();
  });
}

INSTANTIATE_TEST_SUITE_P(
    All, Graphs,
    testing::Values(Cluster{"p2p", 2, Spread::processes, {{"RISER_VGPU_ABI", "5"}}},
                    Cluster{"no-p2p", 3, Spread::processes, {{"RISER_VGPU_ABI", "6"}}},
                    Cluster{"p2p",
                            3,
                            Spread::processes,
                            {{"RISER_VGPU_ABI", "7"}, {"GPU_MAX_HW_QUEUES", "1"}}}),
    testing::PrintToStringParamName());

TEST(Capture, RefusesAGroupThatIsOnlyPartlyCaptured) {
  run_ranks({"p2p", 2, Spread::processes, {{"NCCL_DEBUG", "none"}}}, [](TestRank& self) {
    hipStream_t other = new_stream();
    const CheckedCall call = all_reduce(self, 1);
    capture(self.stream, [&] {
      EXPECT_NCCL(ncclGroupStart());
      EXPECT_NCCL(call.start());
      EXPECT_NCCL(call.start(other));
      EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
      EXPECT_THAT(ncclGetLastError(self.comm), testing::HasSubstr("all be in one capture"));
    });
    check(self, {Kind::all_reduce, 10});
  });
}

TEST(Capture, AddsOnlyAKernelForEachCallUnlessGraphsAreMixed) {
  for (const auto& [mixing, expected] : {std::pair{"", 3}, {"0", 3}, {"1", 8}}) {
    const std::size_t wanted = expected;
    run_ranks({"p2p", 2, Spread::processes, {{"NCCL_GRAPH_MIXING_SUPPORT", mixing}}},
              [&](TestRank& self) {
                const CheckedCall general = all_reduce(self, 1);
                const CheckedCall small(self, {Kind::all_reduce, 500, ncclFloat16});
                EXPECT_HIP(hipStreamBeginCapture(self.stream, hip::CaptureMode::global));
                for (const CheckedCall* call : {&general, &small, &general})
                  EXPECT_NCCL(call->start());
                hip::Graph graph = nullptr;
                std::size_t nodes = 0;
                EXPECT_HIP(hipStreamEndCapture(self.stream, &graph));
                EXPECT_HIP(hipGraphGetNodes(graph, nullptr, &nodes));
                EXPECT_EQ(nodes, wanted);
              });
  }
}

/// By a small kernel of each shape, and by the general one with each protocol and op sequence.
const Case kUnorderedCases[] = {{Kind::all_reduce, 500, ncclFloat32},
                                {Kind::all_reduce, 16'000, ncclFloat32},
                                {Kind::all_gather, 500},
                                {Kind::all_reduce, 500},
                                {Kind::all_reduce, 200'000},
                                {.kind = Kind::shift, .count = 500, .root = 1}};

class UnorderedReplays : public testing::TestWithParam<std::size_t> {
 protected:
  static Cluster cluster(Spread spread) {
    return {"p2p", 3, spread, {{"NCCL_DEBUG", "none"}, {"RISER_TIMEOUT", "60"}}};
  }

  /// They differ only in their data.
  static std::array<CheckedCall, 2> twins(const TestRank& self) {
    Case other = kUnorderedCases[GetParam()];
    other.seed = 1;
    return {CheckedCall(self, kUnorderedCases[GetParam()]), CheckedCall(self, other)};
  }
};

TEST_P(UnorderedReplays, FailIfRanksRunThemInDifferentOrders) {
  for (const bool second_is_eager : {false, true}) {
    run_ranks(cluster(Spread::processes), [&](TestRank& self) {
      const auto calls = twins(self);
      std::array<hip::GraphExec, 2> graphs{};
      for (const int i : {0, 1})
        graphs[i] = capture(self.stream, [&] { EXPECT_NCCL(calls[i].start()); });
      for (const int turn : {0, 1}) {
        const int i = self.rank == 1 ? 1 - turn : turn;
        if (i == 1 && second_is_eager) {
          std::ignore = calls[i].start();
        } else {
          EXPECT_HIP(hipGraphLaunch(graphs[i], self.stream));
        }
      }
      // A rank whose own messages matched may hear of it a moment later.
      EXPECT_TRUE(eventually([&] { return self.finish() != ncclSuccess; }));
      EXPECT_THAT(ncclGetLastError(self.comm), testing::HasSubstr("NCCL_GRAPH_MIXING_SUPPORT"));
      for (const CheckedCall& call : calls) EXPECT_TRUE(call.has_nothing_wrong());
    });
  }
}

TEST_P(UnorderedReplays, FailIfTheyOverlapOnACard) {
  in_child(cluster(Spread::threads).environment(), [] {
    const TestRank self = init_all(cluster(Spread::threads)).back();
    const auto calls = twins(self);
    hipStream_t other = new_stream();
    hip::GraphExec graph = capture(other, [&] { EXPECT_NCCL(calls[1].start(other)); });
    // No peer ever comes, so whichever starts first is still running when the other does.
    EXPECT_NCCL(calls[0].start());
    EXPECT_HIP(hipGraphLaunch(graph, other));
    EXPECT_HIP(hipStreamSynchronize(other));
    expect_error(self.finish(), ncclInvalidUsage, "ran at once on the card of rank 2");
    EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("NCCL_GRAPH_MIXING_SUPPORT"));
    for (const CheckedCall& call : calls) EXPECT_TRUE(call.has_nothing_wrong());
  });
}

/// Each rank's two streams race, so any order and any overlap may come about.
TEST_P(UnorderedReplays, NeverGiveWrongData) {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    Cluster racing = cluster(Spread::processes);
    racing.extra["RISER_VGPU_SEED"] = std::to_string(seed_of_this_test() + seed);
    run_ranks(racing, [&](TestRank& self) {
      const auto calls = twins(self);
      const std::array streams{self.stream, new_stream()};
      std::array<hip::GraphExec, 2> graphs{};
      for (const int i : {0, 1})
        graphs[i] = capture(streams[i], [&] { EXPECT_NCCL(calls[i].start(streams[i])); });
      for (const int i : {0, 1}) {
        EXPECT_HIP(hipGraphLaunch(graphs[i], streams[i]));
        std::this_thread::sleep_for(std::chrono::milliseconds(seed * seed * (1 + self.rank)));
      }
      EXPECT_HIP(hipStreamSynchronize(streams[1]));
      const bool succeeded = self.finish() == ncclSuccess;
      for (const CheckedCall& call : calls) {
        EXPECT_TRUE(call.has_nothing_wrong());
        if (succeeded) call.verify();
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(All, UnorderedReplays,
                         testing::Range<std::size_t>(0, std::size(kUnorderedCases)));

}  // namespace
}  // namespace riser::test
