// What a call adds to a graph that the caller is capturing.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "hip/runtime.hpp"

namespace riser::hip {

class Capture {
 public:
  /// Nothing if the stream is not capturing.
  static std::optional<Capture> of(Stream stream);

  /// Unique in the process, and shared by all streams of one capture.
  [[nodiscard]] std::uint64_t id() const { return id_; }

  /// The nodes that the stream's next node will follow.
  [[nodiscard]] std::vector<GraphNode> tail() const;
  void follow(std::vector<GraphNode> nodes) const;

  /// Nodes that act on an event outside the graph, at each replay.
  void await(Event event) const;
  void record(Event event) const;

  /// Has the graph, and every executable made from it, hold `owner` until they are gone. False if
  /// this runtime cannot.
  [[nodiscard]] bool keep_alive(std::shared_ptr<void> owner) const;

 private:
  using AddNode = decltype(Runtime::hipGraphAddEventWaitNode);

  void append(AddNode add_node, Event event) const;

  Stream stream_ = nullptr;
  Graph graph_ = nullptr;
  std::uint64_t id_ = 0;
};

/// hipStreamWaitEvent for a stream that is not capturing. It also serves while the stream that
/// recorded the event has begun a capture, when the runtime refuses that call.
void await(Stream stream, Event event);

}  // namespace riser::hip
