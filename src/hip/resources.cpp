#include "hip/resources.hpp"

#include <cstring>
#include <vector>

#include "base/async_cleanup.hpp"
#include "base/error.hpp"
#include "base/standard_descriptors.hpp"
#include "hip/card.hpp"

namespace riser::hip {
namespace {

std::byte* bytes_at(void* address) { return static_cast<std::byte*>(address); }

}  // namespace

DeviceMemory allocate(std::size_t bytes) {
  void* address = nullptr;
  check(runtime().hipMalloc(&address, bytes), formatted("allocate {} bytes of VRAM", bytes));
  return DeviceMemory(bytes_at(address));
}

DeviceMemory allocate_uncached(std::size_t bytes) {
  void* address = nullptr;
  check(runtime().hipExtMallocWithFlags(&address, bytes, kDeviceMallocUncached),
        formatted("allocate {} bytes of uncached VRAM", bytes));
  return DeviceMemory(bytes_at(address));
}

PinnedMemory allocate_pinned(std::size_t bytes) {
  void* address = nullptr;
  check(runtime().hipHostMalloc(&address, bytes, kHostMallocMapped | kHostMallocCoherent),
        formatted("allocate {} bytes of pinned host memory", bytes));
  std::memset(address, 0, bytes);
  return PinnedMemory(bytes_at(address));
}

Registration register_host_memory(std::span<std::byte> memory) {
  check(runtime().hipHostRegister(memory.data(), memory.size(), kHostRegisterMapped),
        formatted("pin {} bytes of host memory", memory.size()));
  return Registration(memory.data());
}

std::byte* device_address(std::byte* host) {
  void* address = nullptr;
  check(runtime().hipHostGetDevicePointer(&address, host, 0), "map host memory to the card");
  return bytes_at(address);
}

IpcHandle export_memory(std::byte* allocation) {
  IpcHandle handle{};
  reserve_standard_descriptors();
  check(runtime().hipIpcGetMemHandle(&handle, allocation), "export VRAM to other processes");
  return handle;
}

ImportedMemory import_memory(const IpcHandle& handle) {
  void* address = nullptr;
  reserve_standard_descriptors();
  check(runtime().hipIpcOpenMemHandle(&address, handle, runtime().abi.ipc_lazy_peer_access),
        "import another process's VRAM");
  return ImportedMemory(bytes_at(address));
}

void release_without_blocking(std::shared_ptr<void> owner, std::optional<int> card) noexcept try {
  clean_up_without_blocking([last = std::move(owner), card]() mutable {
    const Activity::DeferredFreeScope deferred_frees;
    const RelaxedCaptureScope relaxed;
    const MemberScope scope(card);
    last.reset();
  });
} catch (const std::exception&) {
  return;  // With no memory for even that, it has been dropped on this thread.
}

OwnedEvent create_event() {
  Event event = nullptr;
  check(runtime().hipEventCreateWithFlags(&event, kEventDisableTiming), "create an event");
  return OwnedEvent(event);
}

OwnedEvent create_unfenced_event() {
  Event event = nullptr;
  const Status status =
      runtime().hipEventCreateWithFlags(&event, kEventDisableTiming | kEventDisableSystemFence);
  return succeeded(status) ? OwnedEvent(event) : create_event();
}

OwnedEvent create_timed_event() {
  Event event = nullptr;
  check(runtime().hipEventCreateWithFlags(&event, 0), "create an event");
  return OwnedEvent(event);
}

double seconds_between(Event start, Event stop) {
  float milliseconds = 0;
  check(runtime().hipEventElapsedTime(&milliseconds, start, stop), "read an event's time");
  return milliseconds / 1e3;
}

OwnedStream create_urgent_stream() {
  constexpr int kHighPriority = -1;
  Stream stream = nullptr;
  check(runtime().hipStreamCreateWithPriority(&stream, kStreamNonBlocking, kHighPriority),
        "create a stream");
  return OwnedStream(stream);
}

OwnedStream create_stream() {
  Stream stream = nullptr;
  check(runtime().hipStreamCreateWithFlags(&stream, kStreamNonBlocking), "create a stream");
  return OwnedStream(stream);
}

void record(Event event, Stream stream) {
  check(runtime().hipEventRecord(event, stream), "record an event on the stream");
}

void start_copy(void* target, const void* source, std::size_t bytes, Stream stream) {
  check(runtime().hipMemcpyAsync(target, source, bytes, Copy::inferred, stream), "start a copy");
}

void copy_now(void* target, const void* source, std::size_t bytes, Stream stream) {
  start_copy(target, source, bytes, stream);
  check(runtime().hipStreamSynchronize(stream), "finish a copy");
}

void zero_now(void* target, std::size_t bytes, Stream stream) {
  check(runtime().hipMemsetAsync(target, 0, bytes, stream), "start clearing VRAM");
  check(runtime().hipStreamSynchronize(stream), "finish clearing VRAM");
}

DeviceMemory upload(std::span<const std::byte> table, Stream stream) {
  if (table.empty()) return nullptr;
  DeviceMemory memory = allocate(table.size());
  copy_now(memory.get(), table.data(), table.size(), stream);
  std::vector<std::byte> echo(table.size());
  copy_now(echo.data(), memory.get(), table.size(), stream);
  if (std::memcmp(echo.data(), table.data(), table.size()) != 0)
    fail(ErrorCode::hip, "a table copied to the card came back changed");
  return memory;
}

}  // namespace riser::hip
