#include "hip/capture.hpp"

#include "base/error.hpp"
#include "hip/card.hpp"
#include "hip/resources.hpp"

namespace riser::hip {
namespace {

struct Info {
  CaptureStatus status = CaptureStatus::none;
  unsigned long long id = 0;
  Graph graph = nullptr;
  const GraphNode* tail = nullptr;
  std::size_t tail_nodes = 0;
};

Info info_of(Stream stream) {
  Info info;
  check(runtime().hipStreamGetCaptureInfo_v2(stream, &info.status, &info.id, &info.graph,
                                             &info.tail, &info.tail_nodes),
        "ask whether the stream is capturing");
  return info;
}

/// The runtime calls this where no HIP call is allowed, and the owner's last reference makes many.
void let_go(void* holder) {
  const std::unique_ptr<std::shared_ptr<void>> owner(static_cast<std::shared_ptr<void>*>(holder));
  release_without_blocking(std::move(*owner));
}

}  // namespace

std::optional<Capture> Capture::of(Stream stream) {
  // The null stream never captures, and asking about it fails while any other does.
  if (stream == nullptr) return std::nullopt;
  const Info info = info_of(stream);
  if (info.status == CaptureStatus::none) return std::nullopt;
  if (info.status != CaptureStatus::active) {
    fail(ErrorCode::invalid_usage, "the stream's capture has been invalidated by an earlier call");
  }
  Capture capture;
  capture.stream_ = stream;
  capture.graph_ = info.graph;
  capture.id_ = info.id;
  return capture;
}

std::vector<GraphNode> Capture::tail() const {
  const Info info = info_of(stream_);
  return {info.tail, info.tail + info.tail_nodes};
}

void Capture::follow(std::vector<GraphNode> nodes) const {
  for (GraphNode known : tail()) std::erase(nodes, known);
  if (nodes.empty()) return;
  check(runtime().hipStreamUpdateCaptureDependencies(stream_, nodes.data(), nodes.size(),
                                                     kAddCaptureDependencies),
        "order a captured call");
}

void Capture::append(AddNode add_node, Event event) const {
  const std::vector<GraphNode> before = tail();
  GraphNode node = nullptr;
  check(add_node(&node, graph_, before.data(), before.size(), event), "add an event to the graph");
  check(runtime().hipStreamUpdateCaptureDependencies(stream_, &node, 1, kSetCaptureDependencies),
        "order a captured call");
}

void Capture::await(Event event) const { append(runtime().hipGraphAddEventWaitNode, event); }
void Capture::record(Event event) const { append(runtime().hipGraphAddEventRecordNode, event); }

bool Capture::keep_alive(std::shared_ptr<void> owner) const {
  const Runtime& hip = runtime();
  if (hip.hipUserObjectCreate == nullptr) return false;
  auto holder = std::make_unique<std::shared_ptr<void>>(std::move(owner));
  UserObject object = nullptr;
  check(hip.hipUserObjectCreate(&object, holder.get(), let_go, 1, kUserObjectNoDestructorSync),
        "tie the communicator to the graph");
  [[maybe_unused]] const void* owned_by_object = holder.release();
  const Status status = hip.hipGraphRetainUserObject(graph_, object, 1, kGraphUserObjectMove);
  if (status != Status::success) hip.hipUserObjectRelease(object, 1);
  check(status, "tie the communicator to the graph");
  return true;
}

void await(Stream stream, Event event) {
  const Runtime& hip = runtime();
  const char* action = "order the stream after an earlier call";
  const Status status = hip.hipStreamWaitEvent(stream, event, 0);
  if (succeeded(status)) return;
  if (status != Status::capture_isolation) check(status, action);

  // A graph's node may wait for any event.
  const RelaxedCaptureScope relaxed;
  Graph graph = nullptr;
  check(hip.hipGraphCreate(&graph, 0), action);
  const std::unique_ptr<ihipGraph, Release<&Runtime::hipGraphDestroy>> owned_graph(graph);
  GraphNode node = nullptr;
  check(hip.hipGraphAddEventWaitNode(&node, graph, nullptr, 0, event), action);
  GraphExec executable = nullptr;
  check(hip.hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0), action);
  const std::unique_ptr<hipGraphExec, Release<&Runtime::hipGraphExecDestroy>> owned_executable(
      executable);
  check(hip.hipGraphLaunch(executable, stream), action);
}

}  // namespace riser::hip
