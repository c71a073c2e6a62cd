// The HIP calls that Riser makes for eager collectives within one process, as HIP 6.1.
#include <cstdio>
#include <cstring>
#include <utility>

#include "hip/abi.hpp"
#include "tests/cuda/gpu.hpp"

namespace riser::hip {
namespace {

using bridge::check;
using bridge::fail;
using bridge::kCards;

constexpr int kMajor = 6;
constexpr Abi kAbi = abi_of(kMajor);
/// In a domain where the machine has no devices.
constexpr const char* kAddressFormat = "00fe:%02x:00.0";

thread_local int current = 0;

bridge::Gpu& gpu() { return bridge::Gpu::instance(); }

template <class Body>
Status serve(Body body, const char* function = __builtin_FUNCTION()) try {
  body();
  return Status::success;
} catch (const bridge::Failure& failure) {
  static_cast<void>(std::fprintf(stderr, "CUDA bridge: %s: %s\n", function, failure.cause));
  return static_cast<Status>(failure.code);
}

int valid(int card) {
  if (card < 0 || card >= kCards) fail(cudaErrorInvalidDevice, "there is no such card");
  return card;
}

cudaStream_t native(Stream stream) {
  return plain_stream(stream) != nullptr ? reinterpret_cast<cudaStream_t>(stream)
                                         : gpu().null_stream(current);
}

cudaEvent_t native(Event event) { return reinterpret_cast<cudaEvent_t>(event); }

/// Riser counts on HIP's waiting for the card's kernels.
void release(bridge::Arena& arena, void* address) {
  if (address == nullptr) return;
  gpu().finish(arena.card_of(address));
  arena.release(address);
}

}  // namespace

extern "C" {

// Cards.

Status hipRuntimeGetVersion(int* version) {
  *version = kMajor * kVersionPerMajor + kVersionPerMinor;
  return Status::success;
}

const char* hipGetErrorString(Status status) {
  return cudaGetErrorString(static_cast<cudaError_t>(status));
}

Status hipGetLastError() { return static_cast<Status>(cudaGetLastError()); }

Status hipGetDeviceCount(int* count) {
  return serve([&] {
    gpu();
    *count = kCards;
  });
}

Status hipGetDevice(int* card) {
  return serve([&] { *card = current; });
}

Status hipSetDevice(int card) {
  return serve([&] { current = valid(card); });
}

Status hipDeviceGetPCIBusId(char* text, int bytes, int card) {
  return serve([&] { static_cast<void>(std::snprintf(text, bytes, kAddressFormat, valid(card))); });
}

Status hipDeviceGetByPCIBusId(int* card, const char* address) {
  for (*card = 0; *card < kCards; ++*card) {
    char own[16];
    hipDeviceGetPCIBusId(own, sizeof own, *card);
    if (std::strcmp(own, address) == 0) return Status::success;
  }
  return Status::invalid_value;
}

/// Riser loads no kernels on a card that its build has no code for.
Status hipGetDevicePropertiesR0600(char* properties, int /*card*/) {
  std::memset(properties, 0, kAbi.properties_bytes);
  std::memcpy(properties + kAbi.architecture_offset, RISER_ARCHITECTURE, sizeof RISER_ARCHITECTURE);
  return Status::success;
}

Status hipDeviceGetAttribute(int* value, Attribute attribute, int /*card*/) {
  return serve([&] {
    if (attribute == Attribute::wall_clock_khz) {
      *value = 1'000'000;
    } else if (attribute == Attribute::multiprocessor_count) {
      check(cudaDeviceGetAttribute(value, cudaDevAttrMultiProcessorCount, 0));
      *value /= kCards;
    } else if (attribute == Attribute::hdp_flush_register) {
      *reinterpret_cast<void**>(value) = gpu().flush_word();
    } else {
      fail(cudaErrorInvalidValue, "that attribute is not served");
    }
  });
}

Status hipDeviceCanAccessPeer(int* allowed, int card, int peer) {
  return serve([&] { *allowed = valid(card) != valid(peer) ? 1 : 0; });
}

Status hipExtGetLinkTypeAndHopCount(int /*card*/, int /*peer*/, unsigned* link, unsigned* hops) {
  *link = kPcieLink;
  *hops = 1;
  return Status::success;
}

/// The cards have one memory.
Status hipDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  return serve([&] { valid(peer); });
}

// Memory.

Status hipMalloc(void** address, std::size_t bytes) {
  return serve([&] { *address = gpu().vram().allocate(bytes, current); });
}

/// All ranks share one L2, so any VRAM will do for uncached.
Status hipExtMallocWithFlags(void** address, std::size_t bytes, unsigned /*flags*/) {
  return hipMalloc(address, bytes);
}

Status hipFree(void* address) {
  return serve([&] { release(gpu().vram(), address); });
}

Status hipHostMalloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  return serve([&] { *address = gpu().pinned().allocate(bytes, current); });
}

Status hipHostFree(void* address) {
  return serve([&] { release(gpu().pinned(), address); });
}

Status hipHostRegister(void* address, std::size_t bytes, unsigned /*flags*/) {
  return serve([&] {
    gpu().when_idle([&] { return cudaHostRegister(address, bytes, cudaHostRegisterMapped); });
  });
}

Status hipHostUnregister(void* address) {
  return serve([&] { gpu().when_idle([&] { return cudaHostUnregister(address); }); });
}

Status hipHostGetDevicePointer(void** on_card, void* address, unsigned /*flags*/) {
  return serve([&] { check(cudaHostGetDevicePointer(on_card, address, 0)); });
}

Status hipPointerGetAttributes(PointerAttributes* attributes, const void* address) {
  static_assert(cudaMemoryTypeUnregistered == kAbi.unregistered_memory_type &&
                cudaMemoryTypeHost == kAbi.host_memory_type &&
                cudaMemoryTypeDevice == kAbi.device_memory_type);
  return serve([&] {
    cudaPointerAttributes found{};
    check(cudaPointerGetAttributes(&found, address));
    *attributes = {found.type, current, found.devicePointer, found.hostPointer, 0, 0};
  });
}

Status hipMemcpyAsync(void* target, const void* source, std::size_t bytes, Copy /*kind*/,
                      Stream stream) {
  return serve([&] { gpu().copy(target, source, bytes, native(stream)); });
}

Status hipMemsetAsync(void* target, int value, std::size_t bytes, Stream stream) {
  return serve([&] { gpu().fill(target, value, bytes, native(stream)); });
}

// Streams and events.

Status hipStreamCreateWithFlags(Stream* stream, unsigned /*flags*/) {
  return serve([&] { *stream = reinterpret_cast<Stream>(gpu().take_stream(current)); });
}

Status hipStreamCreateWithPriority(Stream* stream, unsigned flags, int /*priority*/) {
  return hipStreamCreateWithFlags(stream, flags);
}

Status hipStreamDestroy(Stream stream) {
  return serve([&] { gpu().give_back(native(stream)); });
}

Status hipStreamSynchronize(Stream stream) {
  return serve([&] { check(cudaStreamSynchronize(native(stream))); });
}

Status hipStreamWaitEvent(Stream stream, Event event, unsigned /*flags*/) {
  return serve([&] { check(cudaStreamWaitEvent(native(stream), native(event), 0)); });
}

/// The bridge has no call that begins a capture.
Status hipStreamGetCaptureInfo_v2(Stream /*stream*/, CaptureStatus* status,
                                  unsigned long long* /*id*/, Graph* /*graph*/,
                                  const GraphNode** /*tail*/, std::size_t* /*tail_nodes*/) {
  *status = CaptureStatus::none;
  return Status::success;
}

Status hipThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  thread_local CaptureMode own = CaptureMode::global;
  std::swap(own, *mode);
  return Status::success;
}

Status hipEventCreateWithFlags(Event* event, unsigned /*flags*/) {
  return serve([&] {
    cudaEvent_t created = nullptr;
    check(cudaEventCreateWithFlags(&created, cudaEventDisableTiming));
    *event = reinterpret_cast<Event>(created);
  });
}

Status hipEventDestroy(Event event) {
  return serve([&] { check(cudaEventDestroy(native(event))); });
}

Status hipEventElapsedTime(float* milliseconds, Event start, Event stop) {
  return serve([&] { check(cudaEventElapsedTime(milliseconds, native(start), native(stop))); });
}

Status hipEventRecord(Event event, Stream stream) {
  return serve([&] { check(cudaEventRecord(native(event), native(stream))); });
}

// Kernels. The one module is the table of those that nvcc has compiled in place of the image.

Status hipModuleLoadData(Module* module, const void* /*image*/) {
  return serve([&] { *module = reinterpret_cast<Module>(&bridge::kernel_table()); });
}

Status hipModuleUnload(Module /*module*/) { return Status::success; }

Status hipModuleGetFunction(Function* function, Module /*module*/, const char* name) {
  const auto entry = bridge::kernel_table().find(name);
  if (entry == bridge::kernel_table().end()) return Status::not_found;
  *function = reinterpret_cast<Function>(&entry->second);
  return Status::success;
}

Status hipModuleLaunchKernel(Function function, unsigned groups_x, unsigned groups_y,
                             unsigned groups_z, unsigned threads_x, unsigned threads_y,
                             unsigned threads_z, unsigned shared_bytes, Stream stream,
                             void** arguments, void** /*extra*/) {
  return serve([&] {
    gpu().launch(*reinterpret_cast<const bridge::Kernel*>(function), {groups_x, groups_y, groups_z},
                 {threads_x, threads_y, threads_z}, arguments, shared_bytes, native(stream));
  });
}

/// CUDA gives a launch no event, so here that is recorded after it.
Status hipExtModuleLaunchKernel(Function function, unsigned grid_x, unsigned grid_y,
                                unsigned grid_z, unsigned threads_x, unsigned threads_y,
                                unsigned threads_z, std::size_t shared_bytes, Stream stream,
                                void** arguments, void** extra, Event /*start*/, Event stop,
                                unsigned /*flags*/) {
  const Status status = hipModuleLaunchKernel(
      function, grid_x / threads_x, grid_y / threads_y, grid_z / threads_z, threads_x, threads_y,
      threads_z, static_cast<unsigned>(shared_bytes), stream, arguments, extra);
  return status == Status::success && stop != nullptr ? hipEventRecord(stop, stream) : status;
}
}

}  // namespace riser::hip
