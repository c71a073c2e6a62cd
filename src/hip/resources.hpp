// Owners of HIP resources. Each is made on the current card, and may be dropped on any.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "hip/activity.hpp"
#include "hip/runtime.hpp"

namespace riser::hip {

template <auto RuntimeFunction>
struct Release {
  template <class Resource>
  void operator()(Resource* resource) const noexcept {
    succeeded((runtime().*RuntimeFunction)(resource));
  }
};

/// A release that waits for the card's streams.
template <auto RuntimeFunction>
struct Free {
  template <class Resource>
  void operator()(Resource* resource) const noexcept {
    Activity::before_free();
    Release<RuntimeFunction>()(resource);
  }
};

using DeviceMemory = std::unique_ptr<std::byte, Free<&Runtime::hipFree>>;
using ImportedMemory = std::unique_ptr<std::byte, Free<&Runtime::hipIpcCloseMemHandle>>;
using PinnedMemory = std::unique_ptr<std::byte, Free<&Runtime::hipHostFree>>;
using Registration = std::unique_ptr<std::byte, Free<&Runtime::hipHostUnregister>>;
using OwnedEvent = std::unique_ptr<ihipEvent_t, Release<&Runtime::hipEventDestroy>>;
using OwnedModule = std::unique_ptr<ihipModule_t, Free<&Runtime::hipModuleUnload>>;
using OwnedStream = std::unique_ptr<ihipStream_t, Release<&Runtime::hipStreamDestroy>>;

DeviceMemory allocate(std::size_t bytes);
/// VRAM that bypasses L2, so that a running kernel sees what peers write to it.
DeviceMemory allocate_uncached(std::size_t bytes);
/// Zeroed host memory that a running kernel and the host can both write.
PinnedMemory allocate_pinned(std::size_t bytes);
Registration register_host_memory(std::span<std::byte> memory);
/// Where the current card sees pinned or registered memory. It may differ from the host's address.
std::byte* device_address(std::byte* host);

IpcHandle export_memory(std::byte* allocation);
ImportedMemory import_memory(const IpcHandle& handle);

/// Drops a reference on a thread of its own, with `card` current. Releasing HIP's resources waits
/// for all of a card's kernels, and one of those may be waiting for this very thread's next call.
void release_without_blocking(std::shared_ptr<void> owner, std::optional<int> card = {}) noexcept;

OwnedEvent create_event();
/// Only orders kernels on one card, which spares it a system-wide fence where the runtime allows.
OwnedEvent create_unfenced_event();
OwnedEvent create_timed_event();
/// A stream that neither waits for the null stream nor holds it up.
OwnedStream create_stream();
/// The same with high priority, and so on a hardware queue that no ordinary stream can block.
OwnedStream create_urgent_stream();

void record(Event event, Stream stream);
/// By the card's clock, for timed events that are complete.
double seconds_between(Event start, Event stop);

/// Between VRAM and pinned host memory, this takes a copy engine, and returns before it runs.
void start_copy(void* target, const void* source, std::size_t bytes, Stream stream);

/// These return when the work is done, and wait for nothing but `stream`.
void copy_now(void* target, const void* source, std::size_t bytes, Stream stream);
void zero_now(void* target, std::size_t bytes, Stream stream);

/// A table in VRAM, or null for an empty one. It is read back, since users have seen small copies
/// go missing without an error.
DeviceMemory upload(std::span<const std::byte> table, Stream stream);

}  // namespace riser::hip
