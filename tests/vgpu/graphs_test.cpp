// The virtual cards' captures, graphs and hardware queues, and each major version of HIP.
#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "riser/device.hpp"
#include "tests/support/checked_call.hpp"

namespace riser::test {
namespace {

using namespace hip;
using testing::HasSubstr;

/// Each launch appends a decimal digit, so the number tells what ran, and in which order.
RISER_KERNEL(append_digit, 1, int* number, int digit) {
  device::store(number, device::load<int>(number) * 10 + digit);
}

RISER_KERNEL(await_gate, 1, const std::uint64_t* gate) {
  while (device::load_system(gate) == 0) device::nap();
}

class Digits {
 public:
  void append(int digit, Stream stream) const {
    EXPECT_EQ(launch("append_digit", 1, 1, stream, number_, digit), Status::success);
  }
  [[nodiscard]] int* address() const { return number_; }
  [[nodiscard]] int after(Stream stream) const {
    EXPECT_HIP(hipStreamSynchronize(stream));
    return from_card(number_, 1)[0];
  }

 private:
  int* number_ = to_card(std::vector{0});
};

/// Holds up a stream with a spinning kernel.
class Gate {
 public:
  Gate() {
    EXPECT_HIP(hipHostMalloc(&word_, 8, kHostMallocCoherent));
    set(0);
  }
  void hold(Stream stream) const {
    EXPECT_EQ(launch("await_gate", 1, 1, stream, word_), Status::success);
  }
  void open() const { set(1); }

 private:
  void set(std::uint64_t value) const {
    std::atomic_ref(*static_cast<std::uint64_t*>(word_)) = value;
  }

  void* word_ = nullptr;
};

void on_cards(const std::function<void()>& body, Environment environment = {}) {
  environment["RISER_VGPU"] = "p2p:2";
  in_child(environment, body);
}

void wait_for_stream(Stream stream, Stream other) {
  const Event event = new_event();
  EXPECT_HIP(hipEventRecord(event, other));
  EXPECT_HIP(hipStreamWaitEvent(stream, event, 0));
}

CaptureStatus status_of(Stream stream) {
  CaptureStatus status{-1};
  EXPECT_HIP(hipStreamIsCapturing(stream, &status));
  return status;
}

Status abandon_capture(Stream stream) {
  Graph graph = nullptr;
  return hipStreamEndCapture(stream, &graph);
}

/// Gives the cards time to run whatever can run, by running many commands on the other card.
void let_the_cards_run() {
  EXPECT_HIP(hipSetDevice(1));
  const Digits digits;
  for (int i = 0; i < 200; ++i) digits.append(0, nullptr);
  EXPECT_HIP(hipStreamSynchronize(nullptr));
  EXPECT_HIP(hipSetDevice(0));
}

/// Adds an event's node at the end of a stream's capture.
void add_node(Stream stream, decltype(hipGraphAddEventWaitNode)* add, Event event) {
  CaptureStatus status{};
  Graph graph = nullptr;
  const GraphNode* after = nullptr;
  std::size_t count = 0;
  GraphNode node = nullptr;
  EXPECT_HIP(hipStreamGetCaptureInfo_v2(stream, &status, nullptr, &graph, &after, &count));
  EXPECT_EQ(add(&node, graph, after, count, event), Status::success);
  EXPECT_HIP(hipStreamUpdateCaptureDependencies(stream, &node, 1, kSetCaptureDependencies));
}

TEST(VirtualGraphs, RunNothingUntilLaunchedAndFreezeOnlyArguments) {
  on_cards([] {
    const Stream stream = new_stream();
    const Digits digits;
    int first = 1;
    int result = 0;
    std::atomic<int> calls = 0;
    const GraphExec graph = capture(stream, [&] {
      EXPECT_HIP(hipMemcpyAsync(digits.address(), &first, 4, Copy::host_to_device, stream));
      digits.append(first, stream);
      EXPECT_HIP(hipMemcpyAsync(&result, digits.address(), 4, Copy::device_to_host, stream));
      EXPECT_HIP(hipMemsetAsync(digits.address(), 1, 4, stream));
      EXPECT_HIP(hipLaunchHostFunc(
          stream, [](void* count) { ++*static_cast<std::atomic<int>*>(count); }, &calls));
    });
    EXPECT_EQ(digits.after(stream), 0);
    for (first = 2; first < 5; ++first) {
      EXPECT_HIP(hipGraphLaunch(graph, stream));
      EXPECT_EQ(digits.after(stream), 0x01010101);
      EXPECT_EQ(result, first * 10 + 1);
    }
    EXPECT_EQ(calls, 3);
    EXPECT_HIP(hipGraphExecDestroy(graph));
    EXPECT_EQ(hipGraphLaunch(graph, stream), Status::invalid_value);
  });
}

TEST(VirtualGraphs, RunBranchesSideBySideAndJoinThem) {
  on_cards([] {
    const Stream stream = new_stream();
    const Stream side = new_stream();
    const Digits digits;
    const Gate gate;
    const Event branch_ran = new_event();
    EXPECT_HIP(hipStreamBeginCapture(stream, CaptureMode::global));
    digits.append(1, stream);
    wait_for_stream(side, stream);
    std::array<unsigned long long, 2> ids{0, 1};
    CaptureStatus status{};
    EXPECT_HIP(hipStreamGetCaptureInfo(stream, &status, &ids.front()));
    EXPECT_HIP(hipStreamGetCaptureInfo(side, &status, &ids.back()));
    EXPECT_EQ(ids[0], ids[1]);
    gate.hold(stream);
    digits.append(3, stream);
    digits.append(2, side);
    add_node(side, hipGraphAddEventRecordNode, branch_ran);
    wait_for_stream(stream, side);
    digits.append(4, stream);

    Graph graph = nullptr;
    GraphExec executable = nullptr;
    std::size_t nodes = 0;
    EXPECT_EQ(abandon_capture(side), Status::capture_unmatched);
    EXPECT_HIP(hipStreamEndCapture(stream, &graph));
    EXPECT_EQ(status_of(side), CaptureStatus::none);
    EXPECT_HIP(hipGraphGetNodes(graph, nullptr, &nodes));
    EXPECT_EQ(nodes, 6);
    EXPECT_HIP(hipGraphInstantiateWithFlags(&executable, graph, 1));
    EXPECT_HIP(hipGraphLaunch(executable, stream));
    EXPECT_HIP(hipEventSynchronize(branch_ran));
    gate.open();
    EXPECT_EQ(digits.after(stream), 1234);
  });
}

TEST(VirtualGraphs, RefuseMisuseOfACapture) {
  on_cards([] {
    const Stream stream = new_stream(0);
    const Stream side = new_stream();
    const Event earlier = new_event();
    const Event captured = new_event();
    const Digits digits;
    CaptureStatus status{};
    EXPECT_HIP(hipEventRecord(earlier, stream));
    EXPECT_EQ(hipStreamBeginCapture(nullptr, CaptureMode::global), Status::capture_unsupported);
    EXPECT_EQ(abandon_capture(stream), Status::illegal_state);

    EXPECT_HIP(hipStreamBeginCapture(stream, CaptureMode::global));
    EXPECT_EQ(hipStreamBeginCapture(stream, CaptureMode::global), Status::illegal_state);
    EXPECT_EQ(hipStreamIsCapturing(nullptr, &status), Status::capture_implicit);
    EXPECT_EQ(hipStreamWaitEvent(side, earlier, 0), Status::capture_isolation);
    std::thread([&] { EXPECT_EQ(abandon_capture(stream), Status::capture_wrong_thread); }).join();
    wait_for_stream(side, stream);
    digits.append(1, side);
    EXPECT_EQ(abandon_capture(stream), Status::capture_unjoined);

    EXPECT_HIP(hipStreamBeginCapture(stream, CaptureMode::relaxed));
    EXPECT_HIP(hipEventRecord(captured, stream));
    EXPECT_EQ(hipEventQuery(captured), Status::captured_event);
    EXPECT_EQ(hipMemsetAsync(digits.address(), 0, 4, stream), Status::capture_invalidated);
    EXPECT_EQ(abandon_capture(stream), Status::capture_invalidated);

    EXPECT_HIP(hipStreamBeginCapture(stream, CaptureMode::relaxed));
    EXPECT_EQ(hipStreamSynchronize(stream), Status::capture_unsupported);
    EXPECT_EQ(abandon_capture(stream), Status::capture_invalidated);
    EXPECT_EQ(digits.after(stream), 0);
  });
}

struct Modes {
  CaptureMode capture;
  CaptureMode caller;
  bool same_thread;
};

/// What a call returns during a capture, which a refusal must invalidate.
Status during_capture(const Modes& modes, const std::function<Status()>& call) {
  const Stream stream = new_stream();
  Status status{};
  const auto attempt = [&] {
    CaptureMode mode = modes.caller;
    EXPECT_HIP(hipThreadExchangeStreamCaptureMode(&mode));
    status = call();
    EXPECT_HIP(hipThreadExchangeStreamCaptureMode(&mode));
  };
  EXPECT_HIP(hipStreamBeginCapture(stream, modes.capture));
  modes.same_thread ? attempt() : std::thread(attempt).join();
  EXPECT_EQ(abandon_capture(stream),
            status == Status::success ? status : Status::capture_invalidated);
  return status;
}

TEST(VirtualGraphs, RefuseUnsafeCallsByTheModesOfCaptureAndThread) {
  on_cards([] {
    using enum CaptureMode;
    const std::vector<std::pair<Modes, bool>> refusals{{{global, global, true}, true},
                                                       {{global, global, false}, true},
                                                       {{global, thread_local_only, true}, true},
                                                       {{global, thread_local_only, false}, false},
                                                       {{global, relaxed, true}, false},
                                                       {{global, relaxed, false}, false},
                                                       {{thread_local_only, global, true}, true},
                                                       {{thread_local_only, global, false}, false},
                                                       {{relaxed, global, true}, false},
                                                       {{relaxed, global, false}, false}};
    const Stream idle = new_stream();
    const Event event = new_event();
    const Digits digits;
    void* memory = nullptr;
    int value = 0;
    const std::vector<std::function<Status()>> unsafe{
        [&] { return hipMalloc(&memory, 8); },      [&] { return hipHostMalloc(&memory, 8, 0); },
        [&] { return hipFree(nullptr); },           [&] { return hipHostFree(nullptr); },
        [&] { return hipStreamSynchronize(idle); }, [&] { return hipStreamQuery(idle); },
        [&] { return hipEventQuery(event); }};
    for (const auto& [modes, refused] : refusals) {
      for (const auto& call : unsafe) {
        EXPECT_EQ(during_capture(modes, call),
                  refused ? Status::capture_unsupported : Status::success);
      }
      EXPECT_EQ(during_capture(modes, hipDeviceSynchronize), Status::capture_unsupported);
      EXPECT_EQ(during_capture(modes, [&] { return hipMemset(digits.address(), 0, 4); }),
                Status::capture_implicit);
      EXPECT_EQ(during_capture(
                    modes, [&] { return hipMemcpy(&value, digits.address(), 4, Copy::inferred); }),
                Status::capture_implicit);
    }
  });
}

TEST(VirtualGraphs, OrderReplaysAndEagerWorkThroughEventNodes) {
  on_cards([] {
    const std::array streams{new_stream(), new_stream(), new_stream()};
    const Event order = new_event();
    const Digits digits;
    const Gate gate;
    const GraphExec graph = capture(streams[1], [&] {
      add_node(streams[1], hipGraphAddEventWaitNode, order);
      digits.append(2, streams[1]);
      add_node(streams[1], hipGraphAddEventRecordNode, order);
    });
    gate.hold(streams[0]);
    digits.append(1, streams[0]);
    EXPECT_HIP(hipEventRecord(order, streams[0]));
    EXPECT_HIP(hipGraphLaunch(graph, streams[1]));
    EXPECT_HIP(hipStreamWaitEvent(streams[2], order, 0));
    digits.append(3, streams[2]);
    let_the_cards_run();
    gate.open();
    EXPECT_EQ(digits.after(streams[2]), 123);

    EXPECT_HIP(hipEventDestroy(order));
    EXPECT_THAT(
        stderr_of([&] { EXPECT_EQ(hipGraphLaunch(graph, streams[1]), Status::invalid_value); }),
        HasSubstr("its event had been destroyed"));
  });
}

TEST(VirtualGraphs, DoNotWaitForAnEventWhoseLastStreamIsGone) {
  on_cards([] {
    const std::array streams{new_stream(), new_stream(), new_stream()};
    const Event order = new_event();
    const Gate gate;
    EXPECT_HIP(hipEventRecord(order, streams[0]));
    EXPECT_HIP(hipStreamDestroy(streams[0]));
    const GraphExec graph = capture(streams[1], [&] {
      gate.hold(streams[1]);
      add_node(streams[1], hipGraphAddEventRecordNode, order);
    });
    EXPECT_HIP(hipGraphLaunch(graph, streams[1]));
    EXPECT_HIP(hipStreamWaitEvent(streams[2], order, 0));
    EXPECT_HIP(hipStreamQuery(streams[2]));
    EXPECT_EQ(hipEventQuery(order), Status::not_ready);
    gate.open();
  });
}

TEST(VirtualQueues, AreSharedByStreamsAndRunInOrder) {
  for (const int queues : {1, 4}) {
    const Environment setting{{"GPU_MAX_HW_QUEUES", queues == 4 ? "" : "1"}};
    on_cards(
        [&] {
          std::vector<Stream> streams(queues + 1);
          for (Stream& stream : streams) stream = new_stream();
          const Digits digits;
          const Gate gate;
          gate.hold(streams.front());
          digits.append(2, streams.back());
          for (int other = 1; other < queues; ++other) {
            digits.append(1, streams[other]);
            EXPECT_HIP(hipStreamSynchronize(streams[other]));
          }
          let_the_cards_run();
          EXPECT_EQ(hipStreamQuery(streams.back()), Status::not_ready);
          gate.open();
          EXPECT_EQ(digits.after(streams.back()), queues == 1 ? 2 : 1112);
        },
        setting);
  }
}

class EachAbi : public testing::TestWithParam<int> {
 protected:
  static Environment abi() { return {{"RISER_VGPU_ABI", std::to_string(GetParam())}}; }
};

TEST_P(EachAbi, KeepsAnErrorAcrossSuccessesFromVersion7) {
  on_cards(
      [] {
        int version = 0;
        EXPECT_EQ(hipSetDevice(2), Status::invalid_device);
        EXPECT_EQ(hipGetLastError(), Status::invalid_device);
        EXPECT_HIP(hipGetLastError());
        EXPECT_EQ(hipSetDevice(2), Status::invalid_device);
        EXPECT_HIP(hipRuntimeGetVersion(&version));
        EXPECT_EQ(version / kVersionPerMajor, GetParam());
        EXPECT_EQ(hipGetLastError(), GetParam() == 7 ? Status::invalid_device : Status::success);
      },
      abi());
}

TEST_P(EachAbi, KeepsUserObjectsUntilTheLastLaunchFromVersion6) {
  on_cards(
      [] {
        const Stream stream = new_stream();
        const Gate gate;
        std::atomic<int> destroyed = 0;
        const HostFunction destroy = [](void* count) {
          EXPECT_EQ(hipFree(nullptr), Status::invalid_value);
          ++*static_cast<std::atomic<int>*>(count);
        };
        const std::string log = stderr_of([&] {
          const GraphExec executable = capture(stream, [&] {
            CaptureStatus status{};
            Graph graph = nullptr;
            UserObject object = nullptr;
            EXPECT_HIP(
                hipStreamGetCaptureInfo_v2(stream, &status, nullptr, &graph, nullptr, nullptr));
            EXPECT_HIP(
                hipUserObjectCreate(&object, &destroyed, destroy, 2, kUserObjectNoDestructorSync));
            EXPECT_HIP(hipGraphRetainUserObject(graph, object, 1, kGraphUserObjectMove));
            EXPECT_HIP(hipUserObjectRelease(object, 1));
            EXPECT_EQ(destroyed, 0);
            gate.hold(stream);
          });
          EXPECT_HIP(hipGraphLaunch(executable, stream));
          EXPECT_HIP(hipGraphExecDestroy(executable));
          EXPECT_EQ(destroyed, GetParam() == 5 ? 1 : 0);
          gate.open();
          EXPECT_HIP(hipStreamSynchronize(stream));
        });
        EXPECT_EQ(destroyed, 1);
        EXPECT_THAT(log, HasSubstr("a user object's destructor"));
      },
      abi());
}

TEST_P(EachAbi, RunsCollectivesOverBothHomesAndLeavesNoError) {
  for (const Spread spread : {Spread::threads, Spread::processes}) {
    run_ranks({"one-way-p2p", 3, spread, abi()}, [](TestRank& self) {
      EXPECT_HIP(hipGetLastError());
      check_together(self, random_cases(GetParam(), 8, self.size, 5000), false);
      EXPECT_HIP(hipGetLastError());
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Hip, EachAbi, testing::Values(5, 6, 7), testing::PrintToStringParamName());

}  // namespace
}  // namespace riser::test
