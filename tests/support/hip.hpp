// The virtual cards' entry points, for tests that call them as a user's program would.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "hip/abi.hpp"

namespace riser::hip {
extern "C" {
#define RISER_HIP_DECLARE(name, ...) Status name(__VA_ARGS__);
RISER_HIP_FUNCTIONS(RISER_HIP_DECLARE)
RISER_HIP_OPTIONAL_FUNCTIONS(RISER_HIP_DECLARE)
#undef RISER_HIP_DECLARE
Status hipDeviceSynchronize();
Status hipEventQuery(Event);
Status hipEventSynchronize(Event);
Status hipGraphGetNodes(Graph, GraphNode*, std::size_t*);
Status hipGraphInstantiateWithFlags(GraphExec*, Graph, unsigned long long);
Status hipLaunchHostFunc(Stream, void (*)(void*), void*);
Status hipMemcpy(void*, const void*, std::size_t, Copy);
Status hipMemGetInfo(std::size_t*, std::size_t*);
Status hipMemset(void*, int, std::size_t);
Status hipStreamBeginCapture(Stream, CaptureMode);
Status hipStreamEndCapture(Stream, Graph*);
Status hipStreamGetCaptureInfo(Stream, CaptureStatus*, unsigned long long*);
Status hipStreamIsCapturing(Stream, CaptureStatus*);
Status hipStreamQuery(Stream);
}
}  // namespace riser::hip

#define EXPECT_HIP(call) EXPECT_EQ(::riser::hip::call, ::riser::hip::Status::success)

namespace riser::test {

inline hip::Stream new_stream(unsigned flags = hip::kStreamNonBlocking) {
  hip::Stream stream = nullptr;
  EXPECT_HIP(hipStreamCreateWithFlags(&stream, flags));
  return stream;
}

inline hip::Event new_event() {
  hip::Event event = nullptr;
  EXPECT_HIP(hipEventCreateWithFlags(&event, hip::kEventDisableTiming));
  return event;
}

/// Ends a capture and instantiates it. Like PyTorch, it destroys the graph at once.
inline hip::GraphExec end_capture(hip::Stream stream) {
  hip::Graph graph = nullptr;
  hip::GraphExec executable = nullptr;
  EXPECT_HIP(hipStreamEndCapture(stream, &graph));
  EXPECT_HIP(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  EXPECT_HIP(hipGraphDestroy(graph));
  return executable;
}

/// What `body` puts on the stream, as an executable graph.
template <class Body>
hip::GraphExec capture(hip::Stream stream, Body body,
                       hip::CaptureMode mode = hip::CaptureMode::global) {
  EXPECT_HIP(hipStreamBeginCapture(stream, mode));
  body();
  return end_capture(stream);
}

/// Starts a kernel that this program has built for the CPU, on the current card.
template <class... Arguments>
hip::Status launch(const char* name, unsigned groups, unsigned threads, hip::Stream stream,
                   Arguments... arguments) {
  hip::Module module = nullptr;
  hip::Function function = nullptr;
  EXPECT_HIP(hipModuleLoadData(&module, "riser-cpu-kernels"));
  EXPECT_HIP(hipModuleGetFunction(&function, module, name));
  void* addresses[] = {static_cast<void*>(&arguments)..., nullptr};
  return hip::hipModuleLaunchKernel(function, groups, 1, 1, threads, 1, 1, 0, stream, addresses,
                                    nullptr);
}

template <class T>
T* to_card(const std::vector<T>& values, unsigned flags = 0) {
  void* address = nullptr;
  EXPECT_HIP(hipExtMallocWithFlags(&address, values.size() * sizeof(T), flags));
  EXPECT_HIP(
      hipMemcpy(address, values.data(), values.size() * sizeof(T), hip::Copy::host_to_device));
  return static_cast<T*>(address);
}

template <class T>
std::vector<T> from_card(const T* address, std::size_t count) {
  std::vector<T> values(count);
  EXPECT_HIP(hipMemcpy(values.data(), address, count * sizeof(T), hip::Copy::device_to_host));
  return values;
}

}  // namespace riser::test
