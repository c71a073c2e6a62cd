// The virtual cards as a HIP runtime: what they do, and what they refuse.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <atomic>
#include <thread>

#include "riser/device.hpp"
#include "tests/support/hip.hpp"
#include "tests/support/processes.hpp"

namespace riser::test {
namespace {

using namespace hip;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

RISER_KERNEL(add_one, 64, int* values) {
  int* mine = values + device::group_index() * device::group_size() + device::thread_index();
  device::store(mine, device::load<int>(mine) + 1);
}

RISER_KERNEL(reverse, 64, int* values) {
  auto& copy = device::shared<std::array<int, 64>>();
  const std::uint32_t thread = device::thread_index();
  copy[thread] = device::load<int>(values + thread);
  device::barrier();
  device::store(values + thread, copy[device::group_size() - 1 - thread]);
}

RISER_KERNEL(await_host, 1, const std::uint64_t* flag) {
  while (device::load_system(flag) == 0) device::nap();
}

RISER_KERNEL(use_atomic, 1, std::uint64_t* word) { device::compare_exchange(word, 0, 1); }

const Environment kTwoCards{{"RISER_VGPU", "p2p:2"}};

/// Runs a kernel on the current card, and expects it to fault with this in its message.
void expect_fault(const char* kernel, void* address, const std::string& text) {
  const std::string log = stderr_of([&] {
    EXPECT_EQ(launch(kernel, 1, 1, nullptr, address), Status::success);
    EXPECT_EQ(hipDeviceSynchronize(), Status::illegal_address);
  });
  EXPECT_THAT(log, testing::AllOf(HasSubstr(text), HasSubstr("RISER_VGPU_SEED=1")));
}

TEST(VirtualCards, RunAnotherProgramsKernels) {
  in_child(kTwoCards, [] {
    int* values = to_card(std::vector<int>(6400, 41));
    EXPECT_EQ(launch("add_one", 100, 64, nullptr, values), Status::success);
    EXPECT_THAT(from_card(values, 6400), Each(42));
    values = to_card(std::vector{1, 2, 3});
    EXPECT_EQ(launch("reverse", 1, 3, nullptr, values), Status::success);
    EXPECT_THAT(from_card(values, 3), ElementsAre(3, 2, 1));
  });
}

TEST(VirtualCards, AreAbsentUnlessAskedForProperly) {
  int count = -1;
  in_child({}, [&] { EXPECT_EQ(hipGetDeviceCount(&count), Status::no_device); });
  for (const char* bad : {"p2p", "p2p:0", "p2p:99", "pcie:2", ":", "p2p:2:1"}) {
    in_child({{"RISER_VGPU", bad}}, [&] {
      EXPECT_THAT(stderr_of([&] { EXPECT_EQ(hipGetDeviceCount(&count), Status::invalid_value); }),
                  HasSubstr("no-p2p"));
    });
  }
}

TEST(VirtualCards, KeepDeviceMemoryFromTheHost) {
  EXPECT_FALSE(children_pass(1, kTwoCards, [](int) {
    silence_output();
    *static_cast<volatile int*>(to_card(std::vector{1})) = 2;
  }));
}

TEST(VirtualCards, FaultOnMemoryThatAKernelWasNotGiven) {
  in_child(kTwoCards, [] {
    int pageable = 0;
    expect_fault("add_one", &pageable, "outside any memory");
  });
  in_child(kTwoCards, [] {
    expect_fault("add_one", to_card(std::vector<char>(7)) + 4, "outside any memory");
  });
  in_child(kTwoCards, [] {
    int* freed = to_card(std::vector{1});
    EXPECT_HIP(hipFree(freed));
    expect_fault("add_one", freed, "outside any memory");
  });
  in_child(kTwoCards, [] {
    std::vector<int> host(1024);
    EXPECT_HIP(hipHostRegister(host.data(), 4096, kHostRegisterMapped));
    expect_fault("add_one", host.data(), "outside any memory");  // Its device address differs.
  });
}

TEST(VirtualCards, GrantPeerAccessOneWayAndWithoutAtomics) {
  in_child(kTwoCards, [] {
    int* on_first = to_card(std::vector{1});
    EXPECT_HIP(hipDeviceEnablePeerAccess(1, 0));
    EXPECT_HIP(hipSetDevice(1));
    int* on_second = to_card(std::vector{1});
    EXPECT_HIP(hipSetDevice(0));
    EXPECT_EQ(launch("add_one", 1, 1, nullptr, on_second), Status::success);
    EXPECT_THAT(from_card(on_second, 1), ElementsAre(2));
    EXPECT_HIP(hipSetDevice(1));
    expect_fault("add_one", on_first, "was not given access");
  });
  in_child(kTwoCards, [] {
    std::uint64_t* word = to_card(std::vector<std::uint64_t>{0});
    EXPECT_EQ(launch("use_atomic", 1, 1, nullptr, word), Status::success);
    EXPECT_THAT(from_card(word, 1), ElementsAre(1));
    EXPECT_HIP(hipSetDevice(1));
    EXPECT_HIP(hipDeviceEnablePeerAccess(0, 0));
    expect_fault("use_atomic", word, "PCIe atomics");
  });
  in_child({{"RISER_VGPU", "no-p2p:2"}},
           [] { EXPECT_EQ(hipDeviceEnablePeerAccess(1, 0), Status::invalid_device); });
}

TEST(VirtualCards, RefuseWrongFlags) {
  in_child(kTwoCards, [] {
    void* address = nullptr;
    Stream stream = nullptr;
    Event event = nullptr;
    EXPECT_EQ(hipExtMallocWithFlags(&address, 8, 4), Status::invalid_value);
    EXPECT_EQ(hipHostMalloc(&address, 8, kHostMallocCoherent | kHostMallocNonCoherent),
              Status::invalid_value);
    EXPECT_EQ(hipHostRegister(static_cast<void*>(&address), 8, 0x100), Status::invalid_value);
    EXPECT_EQ(hipStreamCreateWithFlags(&stream, 2), Status::invalid_value);
    EXPECT_EQ(hipEventCreateWithFlags(&event, 0x100), Status::invalid_value);
    EXPECT_EQ(hipDeviceEnablePeerAccess(1, 1), Status::invalid_value);
    EXPECT_HIP(hipDeviceEnablePeerAccess(1, 0));
    EXPECT_EQ(hipDeviceEnablePeerAccess(1, 0), Status::peer_access_already_enabled);
  });
}

TEST(VirtualCards, RefuseTheWrongCurrentDevice) {
  in_child(kTwoCards, [] {
    Module module = nullptr;
    Function function = nullptr;
    Stream stream = nullptr;
    Event event = nullptr;
    int* values = to_card(std::vector{1});
    void* arguments[] = {static_cast<void*>(&values)};
    EXPECT_EQ(hipModuleLoadData(&module, "no image"), Status::invalid_image);
    EXPECT_HIP(hipModuleLoadData(&module, "riser-cpu-kernels"));
    EXPECT_EQ(hipModuleGetFunction(&function, module, "missing"), Status::not_found);
    EXPECT_HIP(hipModuleGetFunction(&function, module, "add_one"));
    EXPECT_HIP(hipEventCreateWithFlags(&event, 0));
    const auto start = [&](unsigned threads, Stream on) {
      return hipModuleLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, on, arguments, nullptr);
    };
    EXPECT_EQ(start(65, nullptr), Status::launch_failure);
    EXPECT_HIP(hipSetDevice(1));
    EXPECT_HIP(hipStreamCreateWithFlags(&stream, 0));
    EXPECT_EQ(start(1, nullptr), Status::invalid_device);
    EXPECT_EQ(hipEventRecord(event, stream), Status::invalid_handle);
    EXPECT_HIP(hipSetDevice(0));
    EXPECT_EQ(start(1, stream), Status::invalid_handle);
    EXPECT_EQ(hipSetDevice(2), Status::invalid_device);
  });
}

TEST(VirtualCards, RunStreamsAsynchronouslyAndOrderThemByEvents) {
  in_child(kTwoCards, [] {
    void* flag = nullptr;
    EXPECT_HIP(hipHostMalloc(&flag, 8, kHostMallocCoherent));
    const std::atomic_ref go(*static_cast<std::uint64_t*>(flag));
    go = 0;
    int* values = to_card(std::vector{0});
    std::array<Stream, 3> streams{};
    for (Stream& stream : streams)
      EXPECT_HIP(hipStreamCreateWithFlags(&stream, kStreamNonBlocking));
    Event event = nullptr;
    EXPECT_HIP(hipEventCreateWithFlags(&event, 0));

    EXPECT_EQ(launch("await_host", 1, 1, streams[0], flag), Status::success);
    EXPECT_HIP(hipEventRecord(event, streams[0]));
    EXPECT_HIP(hipStreamWaitEvent(streams[1], event, 0));
    EXPECT_EQ(launch("add_one", 1, 1, streams[1], values), Status::success);
    EXPECT_EQ(launch("add_one", 1, 1, streams[2], values), Status::success);
    EXPECT_HIP(hipStreamSynchronize(streams[2]));
    EXPECT_THAT(from_card(values, 1), ElementsAre(1));
    EXPECT_EQ(hipEventQuery(event), Status::not_ready);
    EXPECT_EQ(hipStreamQuery(streams[1]), Status::not_ready);
    go = 1;
    EXPECT_HIP(hipStreamSynchronize(streams[1]));
    EXPECT_THAT(from_card(values, 1), ElementsAre(2));
  });
}

TEST(VirtualCards, BlockInAsynchronousCallsOnHostMemoryAsTheRealRuntimeDoes) {
  in_child({{"RISER_VGPU", "p2p:1"}}, [] {
    hip::Stream stream = new_stream();
    void* pinned = nullptr;
    EXPECT_HIP(hipHostMalloc(&pinned, sizeof(int), 0));
    int* on_card = to_card(std::vector{0});
    const int pageable = 1;
    for (const bool fills : {true, false}) {
      EXPECT_HIP(hipLaunchHostFunc(stream, [](void*) { usleep(50'000); }, nullptr));
      if (fills) {
        EXPECT_HIP(hipMemsetAsync(pinned, 0, sizeof(int), stream));
      } else {
        EXPECT_HIP(
            hipMemcpyAsync(on_card, &pageable, sizeof pageable, hip::Copy::host_to_device, stream));
      }
      EXPECT_HIP(hipStreamQuery(stream));
    }
  });
}

TEST(VirtualCards, ShareVramBetweenProcessesByEachAbisRules) {
  struct Mailbox {
    IpcHandle handle;
    std::atomic<int> stage;
  };
  for (const int major : {5, 6, 7}) {
    auto& box = *static_cast<Mailbox*>(
        mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    const auto await = [&](int stage) {
      while (box.stage != stage) std::this_thread::yield();
    };
    EXPECT_TRUE(children_pass(
        2, {{"RISER_VGPU", "p2p:2"}, {"RISER_VGPU_ABI", std::to_string(major)}}, [&](int card) {
          const unsigned flag = abi_of(major).ipc_lazy_peer_access;
          void* opened = nullptr;
          EXPECT_HIP(hipSetDevice(card));
          if (card == 0) {
            int* values = to_card(std::vector{1}, kDeviceMallocUncached);
            EXPECT_HIP(hipIpcGetMemHandle(&box.handle, values));
            EXPECT_EQ(hipIpcOpenMemHandle(&opened, box.handle, flag), Status::invalid_context);
            box.stage = 1;
            await(2);
            EXPECT_THAT(from_card(values, 1), ElementsAre(2));
            return;
          }
          await(1);
          EXPECT_EQ(hipIpcOpenMemHandle(&opened, box.handle, 1 - flag), Status::invalid_value);
          EXPECT_HIP(hipIpcOpenMemHandle(&opened, box.handle, flag));
          EXPECT_EQ(launch("add_one", 1, 1, nullptr, opened), Status::success);
          EXPECT_HIP(hipIpcCloseMemHandle(opened));
          box.stage = 2;
        }));
  }
}

}  // namespace
}  // namespace riser::test
