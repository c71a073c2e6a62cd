// The stream captures of a process, and what they forbid.
// docs/kernels.md#how-virtual-cards-model-hardware has the rules.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "vgpu/failure.hpp"
#include "vgpu/graph.hpp"

namespace riser::vgpu {

class Captures {
 public:
  struct Info {
    hip::CaptureStatus status = hip::CaptureStatus::none;
    unsigned long long id = 0;
    Graph* graph = nullptr;
    std::span<const hip::GraphNode> dependencies = {};  ///< Until the stream's next command.
  };

  struct Outcome {
    std::shared_ptr<Graph> graph;
    Status status;
  };

  void begin(const Stream& stream, hip::CaptureMode mode, std::shared_ptr<Graph> graph);
  /// Refuses if the capture goes on. Otherwise the graph is usable if the status is success.
  Outcome end(const Stream& stream);
  /// Takes a stream that is destroyed out of its capture, and returns the graph if it began it.
  std::shared_ptr<Graph> forget(const Stream& stream);
  void forget(const Event& event);

  [[nodiscard]] Info info(const Stream& stream) const;
  void update_dependencies(const Stream& stream, std::span<const hip::GraphNode> nodes,
                           bool replace);

  // Each of these says whether the capture took the command, which then must not be enqueued.
  bool take(const Stream& stream, const ActionFactory& make_action);
  bool take_record(const std::shared_ptr<Stream>& stream, const Event& event);
  bool take_wait(const Stream& stream, const Event& event);

  /// The stream of the event's last hipEventRecord, which a graph's record node does not change.
  [[nodiscard]] std::shared_ptr<Stream> recorder_of(const Event& event) const;

  // Each of these refuses a call that the captures forbid, and invalidates those that do.
  /// For an allocation or the like, by the modes of the thread and the capture.
  void check_unsafe_call(hip::CaptureMode thread_mode);
  /// For a call that no mode allows.
  void check_none(Status error);
  void check_waiting_for(const Stream& stream, hip::CaptureMode thread_mode);
  /// With `any_record`, an event that was recorded before its stream began to capture counts too.
  void check_not_captured(const Event& event, bool any_record);

 private:
  struct Capture {
    unsigned long long id;
    hip::CaptureMode mode;
    const Stream* origin;
    std::thread::id thread;
    std::shared_ptr<Graph> graph;
    bool valid = true;
    std::vector<hip::GraphNode> dropped = {};  ///< Dependencies that were replaced.
  };

  /// A place in a capture: a stream's end, or where an event was recorded.
  struct Place {
    std::shared_ptr<Capture> capture;
    std::vector<hip::GraphNode> after;
  };

  struct Recording {
    std::shared_ptr<Stream> stream;
    Place place;  ///< Of no capture, for a record that was enqueued.
  };

  Place* place_of(const Stream* stream);
  void close(const std::shared_ptr<Capture>& capture);
  template <class Forbids>
  void refuse_if_any(Status error, Forbids forbids);

  mutable std::mutex mutex_;
  unsigned long long last_id_ = 0;
  std::map<const Stream*, Place> streams_;
  std::map<const Event*, Recording> events_;
};

}  // namespace riser::vgpu
