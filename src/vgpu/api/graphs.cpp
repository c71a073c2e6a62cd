// Entry points for stream capture, graphs and user objects.
#include <algorithm>

#include "vgpu/simulator.hpp"

namespace riser::hip {

using vgpu::entry_point;
using vgpu::out;
using vgpu::require;
using vgpu::Simulator;

namespace {

template <class T>
void give_if_asked(T* place, T value) {
  if (place != nullptr) *place = value;
}

std::span<const GraphNode> nodes_at(const GraphNode* nodes, std::size_t count) {
  require(nodes != nullptr || count == 0);
  return {nodes, count};
}

template <class Task>
Status add_event_node(GraphNode* node, Graph graph, const GraphNode* after, std::size_t count,
                      Event event) {
  return entry_point([&](Simulator& simulator) {
    require(node != nullptr);
    *node =
        simulator.graphs.at(graph)->add(Task{simulator.events.at(event)}, nodes_at(after, count));
  });
}

/// Takes some of the caller's references to an object, and returns what graphs hold of it.
vgpu::UserObjectRef take_references(Simulator& simulator, UserObject handle, unsigned count) {
  const auto object = simulator.user_objects.at(handle);
  const std::scoped_lock lock(simulator.mutex);
  require(count <= object->references);
  object->references -= count;
  if (object->references == 0) simulator.user_objects.remove(handle);
  return object->ref;
}

}  // namespace

RISER_HIP_ENTRY hipThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  return entry_point([&](Simulator&) {
    require(out(mode) >= CaptureMode::global && *mode <= CaptureMode::relaxed);
    std::swap(*mode, vgpu::this_thread().capture_mode);
  });
}

RISER_HIP_ENTRY hipStreamBeginCapture(Stream stream, CaptureMode mode) {
  return entry_point([&](Simulator& simulator) {
    const auto captured = simulator.stream_of(stream);
    require(captured->kind != vgpu::Stream::Kind::null, Status::capture_unsupported);
    require(mode >= CaptureMode::global && mode <= CaptureMode::relaxed);
    const auto graph = std::make_shared<vgpu::Graph>(captured->card);
    simulator.captures.begin(*captured, mode, graph);
    simulator.graphs.add(graph);
  });
}

RISER_HIP_ENTRY hipStreamEndCapture(Stream stream, Graph* graph) {
  return entry_point([&](Simulator& simulator) {
    out(graph) = nullptr;
    const auto outcome = simulator.captures.end(*simulator.stream_of(stream));
    const auto handle = reinterpret_cast<Graph>(outcome.graph.get());
    if (outcome.status != Status::success) simulator.graphs.remove(handle);
    require(outcome.status == Status::success, outcome.status);
    *graph = handle;
  });
}

RISER_HIP_ENTRY hipStreamGetCaptureInfo_v2(Stream stream, CaptureStatus* status,
                                           unsigned long long* id, Graph* graph,
                                           const GraphNode** dependencies, std::size_t* count) {
  return entry_point([&](Simulator& simulator) {
    const auto info = simulator.captures.info(*simulator.stream_of(stream));
    out(status) = info.status;
    if (info.status != CaptureStatus::active) return;
    give_if_asked(id, info.id);
    give_if_asked(graph, reinterpret_cast<Graph>(info.graph));
    give_if_asked(dependencies, info.dependencies.data());
    give_if_asked(count, info.dependencies.size());
  });
}

RISER_HIP_ENTRY hipStreamGetCaptureInfo(Stream stream, CaptureStatus* status,
                                        unsigned long long* id) {
  return hipStreamGetCaptureInfo_v2(stream, status, id, nullptr, nullptr, nullptr);
}

RISER_HIP_ENTRY hipStreamIsCapturing(Stream stream, CaptureStatus* status) {
  return hipStreamGetCaptureInfo(stream, status, nullptr);
}

RISER_HIP_ENTRY hipStreamUpdateCaptureDependencies(Stream stream, GraphNode* nodes,
                                                   std::size_t count, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    require(flags == kAddCaptureDependencies || flags == kSetCaptureDependencies);
    simulator.captures.update_dependencies(*simulator.stream_of(stream), nodes_at(nodes, count),
                                           flags == kSetCaptureDependencies);
  });
}

RISER_HIP_ENTRY hipGraphAddEventRecordNode(GraphNode* node, Graph graph, const GraphNode* after,
                                           std::size_t count, Event event) {
  return add_event_node<vgpu::RecordEvent>(node, graph, after, count, event);
}

RISER_HIP_ENTRY hipGraphAddEventWaitNode(GraphNode* node, Graph graph, const GraphNode* after,
                                         std::size_t count, Event event) {
  return add_event_node<vgpu::WaitForEvent>(node, graph, after, count, event);
}

RISER_HIP_ENTRY hipGraphGetNodes(Graph graph, GraphNode* nodes, std::size_t* count) {
  return entry_point([&](Simulator& simulator) {
    std::vector<GraphNode> all = simulator.graphs.at(graph)->nodes();
    if (nodes == nullptr) {
      out(count) = all.size();
      return;
    }
    const std::size_t given = std::min(out(count), all.size());
    all.resize(*count);
    std::ranges::copy(all, nodes);
    *count = given;
  });
}

RISER_HIP_ENTRY hipGraphCreate(Graph* graph, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    require(graph != nullptr && flags == 0);
    *graph = simulator.graphs.add(std::make_shared<vgpu::Graph>(simulator.current_card()));
  });
}

RISER_HIP_ENTRY hipGraphDestroy(Graph graph) {
  return entry_point([&](Simulator& simulator) { simulator.graphs.remove(graph); });
}

RISER_HIP_ENTRY hipGraphInstantiateWithFlags(GraphExec* executable, Graph graph,
                                             unsigned long long flags) {
  return entry_point([&](Simulator& simulator) {
    // These concern allocation nodes and priorities, and there are neither.
    constexpr unsigned long long kAutoFreeOnLaunch = 1;
    constexpr unsigned long long kUseNodePriority = 8;
    require(executable != nullptr && (flags & ~(kAutoFreeOnLaunch | kUseNodePriority)) == 0);
    *executable = simulator.executables.add(
        std::make_shared<vgpu::Executable>(simulator.scheduler, *simulator.graphs.at(graph),
                                           simulator.rig.hip_version() >= kFirstToKeepUserObjects));
  });
}

RISER_HIP_ENTRY hipGraphInstantiate(GraphExec* executable, Graph graph, GraphNode* /*bad_node*/,
                                    char* /*log*/, std::size_t /*log_bytes*/) {
  return hipGraphInstantiateWithFlags(executable, graph, 0);
}

RISER_HIP_ENTRY hipGraphLaunch(GraphExec executable, Stream stream) {
  return entry_point([&](Simulator& simulator) {
    simulator.executables.at(executable)->launch(simulator.stream_of(stream));
  });
}

RISER_HIP_ENTRY hipGraphExecDestroy(GraphExec executable) {
  return entry_point([&](Simulator& simulator) { simulator.executables.remove(executable); });
}

RISER_HIP_ENTRY hipUserObjectCreate(UserObject* object, void* data, HostFunction destroy,
                                    unsigned references, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    require(object != nullptr && destroy != nullptr && references != 0 &&
            flags == kUserObjectNoDestructorSync);
    const vgpu::UserObjectRef ref(
        data, [destroy](void* argument) { vgpu::call_back(destroy, argument); });
    *object = simulator.user_objects.add(
        std::make_shared<vgpu::UserObject>(vgpu::UserObject{ref, references}));
  });
}

RISER_HIP_ENTRY hipUserObjectRelease(UserObject object, unsigned count) {
  return entry_point([&](Simulator& simulator) {
    require(count != 0);
    take_references(simulator, object, count);
  });
}

RISER_HIP_ENTRY hipGraphRetainUserObject(Graph graph, UserObject object, unsigned count,
                                         unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    require(count != 0 && (flags & ~kGraphUserObjectMove) == 0);
    const auto keeper = simulator.graphs.at(graph);
    keeper->keep(take_references(simulator, object, flags == kGraphUserObjectMove ? count : 0));
  });
}

}  // namespace riser::hip
