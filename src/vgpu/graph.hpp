// Graphs, and how an executable one is laid out on streams.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "hip/abi.hpp"
#include "vgpu/event.hpp"

namespace riser::vgpu {

/// Makes a command's action, afresh for each run.
using ActionFactory = std::function<Action()>;

struct WaitForEvent {
  std::shared_ptr<Event> event;
};

struct RecordEvent {
  std::shared_ptr<Event> event;
};

using Task = std::variant<ActionFactory, WaitForEvent, RecordEvent>;

struct Node {
  Task task;
  std::vector<std::size_t> after;  ///< Earlier nodes of the graph, by index.
};

/// The caller's function is called when the last graph and launch let go of this.
using UserObjectRef = std::shared_ptr<void>;

class Graph {
 public:
  explicit Graph(int card) : card_(card) {}

  hip::GraphNode add(Task task, std::span<const hip::GraphNode> after);
  void keep(UserObjectRef ref);

  [[nodiscard]] std::vector<hip::GraphNode> nodes() const;
  /// Nodes that no other follows, but for those of events, which the real runtime lets dangle.
  [[nodiscard]] std::vector<hip::GraphNode> loose_ends() const;
  /// Refuses a node of another graph, and a repeated one.
  [[nodiscard]] std::vector<std::size_t> indices_of(std::span<const hip::GraphNode> nodes) const;

 private:
  friend class Executable;

  const int card_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::map<hip::GraphNode, std::size_t> indices_;
  std::vector<UserObjectRef> user_objects_;
};

/// A copy of a graph. Its first chain of nodes runs on the stream that it is launched on, and each
/// further branch on a stream of its own.
class Executable {
 public:
  Executable(Scheduler& scheduler, const Graph& graph, bool with_user_objects);

  void launch(const std::shared_ptr<Stream>& stream);

 private:
  [[nodiscard]] std::vector<Action> prepare() const;

  Scheduler& scheduler_;
  const int card_;
  std::mutex mutex_;
  std::vector<Node> nodes_;
  std::vector<std::size_t> branch_of_;  ///< By node; 0 is the first chain.
  std::vector<std::shared_ptr<Stream>> side_streams_;
  std::vector<QueueLease> leases_;
  std::vector<UserObjectRef> user_objects_;
};

}  // namespace riser::vgpu
