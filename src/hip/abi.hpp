// What Riser needs of the HIP runtime's ABI, for libamdhip64.so.5, .6 and .7.
// tests/hip/abi_test.cpp holds it against HIP's own headers.
#pragma once

#include <cstddef>
#include <cstdint>

struct hipGraphExec;
struct hipGraphNode;
struct hipUserObject;
struct ihipEvent_t;
struct ihipGraph;
struct ihipModule_t;
struct ihipModuleSymbol_t;
struct ihipStream_t;

namespace riser::hip {

using Event = ihipEvent_t*;
using Function = ihipModuleSymbol_t*;
using Graph = ihipGraph*;
using GraphExec = hipGraphExec*;
using GraphNode = hipGraphNode*;
using Module = ihipModule_t*;
using Stream = ihipStream_t*;
using UserObject = hipUserObject*;
using HostFunction = void (*)(void*);

// NOLINTBEGIN(performance-enum-size): the ABI passes these as int.
enum class Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_configuration = 9,
  invalid_device_pointer = 17,
  insufficient_driver = 35,
  no_device = 100,
  invalid_device = 101,
  invalid_image = 200,
  invalid_context = 201,
  no_binary_for_gpu = 209,
  invalid_handle = 400,
  illegal_state = 401,
  not_found = 500,
  not_ready = 600,
  illegal_address = 700,
  peer_access_already_enabled = 704,
  peer_access_not_enabled = 705,
  host_memory_already_registered = 712,
  host_memory_not_registered = 713,
  launch_failure = 719,
  capture_unsupported = 900,
  capture_invalidated = 901,
  capture_unmatched = 903,
  capture_unjoined = 904,
  capture_isolation = 905,
  capture_implicit = 906,
  captured_event = 907,
  capture_wrong_thread = 908,
};

enum class Attribute : int {
  multiprocessor_count = 63,
  pci_bus = 67,
  pci_device = 68,
  pci_domain = 69,
  warp_size = 87,
  hdp_flush_register = 10005,  ///< Writes a whole pointer through the int*.
  is_large_bar = 10011,
  wall_clock_khz = 10017,  ///< Absent from early 5.x runtimes.
};

enum class Copy : int { host_to_host, host_to_device, device_to_host, device_to_device, inferred };

enum class CaptureMode : int { global, thread_local_only, relaxed };

enum class CaptureStatus : int { none, active, invalidated };
// NOLINTEND(performance-enum-size)

inline constexpr unsigned kDeviceMallocFineGrained = 0x1;
inline constexpr unsigned kDeviceMallocUncached = 0x3;
inline constexpr unsigned kHostMallocPortable = 0x1;
inline constexpr unsigned kHostMallocMapped = 0x2;
inline constexpr unsigned kHostMallocCoherent = 0x40000000;
inline constexpr unsigned kHostMallocNonCoherent = 0x80000000;
inline constexpr unsigned kHostRegisterPortable = 0x1;
inline constexpr unsigned kHostRegisterMapped = 0x2;
inline constexpr unsigned kStreamNonBlocking = 0x1;
inline constexpr unsigned kEventBlockingSync = 0x1;
inline constexpr unsigned kEventDisableTiming = 0x2;
inline constexpr unsigned kEventDisableSystemFence =
    0x2000'0000;  ///< Early 5.x runtimes refuse it.
inline constexpr unsigned kAddCaptureDependencies = 0x0;
inline constexpr unsigned kSetCaptureDependencies = 0x1;
inline constexpr unsigned kUserObjectNoDestructorSync = 0x1;
inline constexpr unsigned kGraphUserObjectMove = 0x1;

/// hipStreamLegacy means the null stream, but crashes hipEventRecord in some runtimes.
inline Stream plain_stream(Stream stream) {
  return reinterpret_cast<std::uintptr_t>(stream) == 1 ? nullptr : stream;
}

/// hipStreamPerThread names another stream on each thread.
inline bool is_per_thread(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) == 2; }

struct IpcHandle {
  char bytes[64];
};

struct PointerAttributes {
  int memory_type;
  int device;
  void* device_pointer;
  void* host_pointer;
  int is_managed;
  unsigned allocation_flags;
};

/// What differs between the runtime's major versions.
struct Abi {
  const char* properties_symbol;
  std::size_t properties_bytes;
  std::size_t architecture_offset;  ///< Of gcnArchName in the properties.
  unsigned ipc_lazy_peer_access;    ///< The one flag value that hipIpcOpenMemHandle accepts.
  int host_memory_type;
  int device_memory_type;
  int unregistered_memory_type;  ///< -1 where a query on plain host memory fails instead.
};

inline constexpr int kOldestMajor = 5;
inline constexpr int kNewestMajor = 7;
inline constexpr int kVersionPerMajor = 10'000'000;
inline constexpr int kVersionPerMinor = 100'000;
/// Before this version an executable graph does not hold the user objects of its graph.
inline constexpr int kFirstToKeepUserObjects = 6 * kVersionPerMajor + 2 * kVersionPerMinor;
inline constexpr int kFirstToLoadGenericTargets = 6 * kVersionPerMajor + 4 * kVersionPerMinor;

/// As hipExtGetLinkTypeAndHopCount names links.
inline constexpr unsigned kPcieLink = 2;
inline constexpr unsigned kXgmiLink = 4;

constexpr Abi abi_of(int major) {
  if (major == kOldestMajor) return {"hipGetDeviceProperties", 792, 396, 0, 0, 1, -1};
  return {"hipGetDevicePropertiesR0600", 1472, 1160, 1, 1, 2, 0};
}

/// X(name, parameters...) for each function that returns a Status and is the same in every version.
#define RISER_HIP_FUNCTIONS(X)                                                                   \
  X(hipDeviceCanAccessPeer, int*, int, int)                                                      \
  X(hipDeviceEnablePeerAccess, int, unsigned)                                                    \
  X(hipDeviceGetAttribute, int*, Attribute, int)                                                 \
  X(hipDeviceGetByPCIBusId, int*, const char*)                                                   \
  X(hipDeviceGetPCIBusId, char*, int, int)                                                       \
  X(hipEventCreateWithFlags, Event*, unsigned)                                                   \
  X(hipEventDestroy, Event)                                                                      \
  X(hipEventElapsedTime, float*, Event, Event)                                                   \
  X(hipEventRecord, Event, Stream)                                                               \
  X(hipExtGetLinkTypeAndHopCount, int, int, unsigned*, unsigned*)                                \
  X(hipExtModuleLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned,        \
    unsigned, std::size_t, Stream, void**, void**, Event, Event, unsigned)                       \
  X(hipExtMallocWithFlags, void**, std::size_t, unsigned)                                        \
  X(hipFree, void*)                                                                              \
  X(hipGetDevice, int*)                                                                          \
  X(hipGetDeviceCount, int*)                                                                     \
  X(hipGetLastError)                                                                             \
  X(hipGraphAddEventRecordNode, GraphNode*, Graph, const GraphNode*, std::size_t, Event)         \
  X(hipGraphAddEventWaitNode, GraphNode*, Graph, const GraphNode*, std::size_t, Event)           \
  X(hipGraphCreate, Graph*, unsigned)                                                            \
  X(hipGraphDestroy, Graph)                                                                      \
  X(hipGraphExecDestroy, GraphExec)                                                              \
  X(hipGraphInstantiate, GraphExec*, Graph, GraphNode*, char*, std::size_t)                      \
  X(hipGraphLaunch, GraphExec, Stream)                                                           \
  X(hipHostFree, void*)                                                                          \
  X(hipHostGetDevicePointer, void**, void*, unsigned)                                            \
  X(hipHostMalloc, void**, std::size_t, unsigned)                                                \
  X(hipHostRegister, void*, std::size_t, unsigned)                                               \
  X(hipHostUnregister, void*)                                                                    \
  X(hipIpcCloseMemHandle, void*)                                                                 \
  X(hipIpcGetMemHandle, IpcHandle*, void*)                                                       \
  X(hipIpcOpenMemHandle, void**, IpcHandle, unsigned)                                            \
  X(hipMalloc, void**, std::size_t)                                                              \
  X(hipMemcpyAsync, void*, const void*, std::size_t, Copy, Stream)                               \
  X(hipMemsetAsync, void*, int, std::size_t, Stream)                                             \
  X(hipModuleGetFunction, Function*, Module, const char*)                                        \
  X(hipModuleLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, Stream, void**, void**)                                                            \
  X(hipModuleLoadData, Module*, const void*)                                                     \
  X(hipModuleUnload, Module)                                                                     \
  X(hipPointerGetAttributes, PointerAttributes*, const void*)                                    \
  X(hipRuntimeGetVersion, int*)                                                                  \
  X(hipSetDevice, int)                                                                           \
  X(hipStreamCreateWithFlags, Stream*, unsigned)                                                 \
  X(hipStreamCreateWithPriority, Stream*, unsigned, int)                                         \
  X(hipStreamDestroy, Stream)                                                                    \
  X(hipStreamGetCaptureInfo_v2, Stream, CaptureStatus*, unsigned long long*, Graph*,             \
    const GraphNode**, std::size_t*)                                                             \
  X(hipStreamSynchronize, Stream)                                                                \
  X(hipStreamUpdateCaptureDependencies, Stream, GraphNode*, std::size_t, unsigned)               \
  X(hipStreamWaitEvent, Stream, Event, unsigned)                                                 \
  X(hipThreadExchangeStreamCaptureMode, CaptureMode*)

/// Likewise, for functions that are absent or of no use before kFirstToKeepUserObjects.
#define RISER_HIP_OPTIONAL_FUNCTIONS(X)                                        \
  X(hipGraphRetainUserObject, Graph, UserObject, unsigned, unsigned)           \
  X(hipUserObjectCreate, UserObject*, void*, HostFunction, unsigned, unsigned) \
  X(hipUserObjectRelease, UserObject, unsigned)

}  // namespace riser::hip
