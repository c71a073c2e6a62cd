#include "vgpu/graph.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "vgpu/failure.hpp"

namespace riser::vgpu {
namespace {

hip::GraphNode handle_of(const std::unique_ptr<Node>& node) {
  return reinterpret_cast<hip::GraphNode>(node.get());
}

Event* event_of(const Node& node) {
  if (const auto* wait = std::get_if<WaitForEvent>(&node.task)) return wait->event.get();
  if (const auto* record = std::get_if<RecordEvent>(&node.task)) return record->event.get();
  return nullptr;
}

}  // namespace

std::vector<std::size_t> Graph::indices_of(std::span<const hip::GraphNode> nodes) const {
  const std::scoped_lock lock(mutex_);
  std::vector<std::size_t> indices;
  for (const hip::GraphNode node : nodes) {
    const auto entry = indices_.find(node);
    require(entry != indices_.end() && std::ranges::count(indices, entry->second) == 0);
    indices.push_back(entry->second);
  }
  return indices;
}

hip::GraphNode Graph::add(Task task, std::span<const hip::GraphNode> after) {
  auto node = std::make_unique<Node>(Node{std::move(task), indices_of(after)});
  const std::scoped_lock lock(mutex_);
  indices_[handle_of(node)] = nodes_.size();
  return handle_of(nodes_.emplace_back(std::move(node)));
}

void Graph::keep(UserObjectRef ref) {
  const std::scoped_lock lock(mutex_);
  user_objects_.push_back(std::move(ref));
}

std::vector<hip::GraphNode> Graph::nodes() const {
  const std::scoped_lock lock(mutex_);
  std::vector<hip::GraphNode> handles(nodes_.size());
  std::ranges::transform(nodes_, handles.begin(), handle_of);
  return handles;
}

std::vector<hip::GraphNode> Graph::loose_ends() const {
  const std::scoped_lock lock(mutex_);
  std::vector<hip::GraphNode> ends;
  for (const auto& node : nodes_) {
    ends.push_back(event_of(*node) == nullptr ? handle_of(node) : nullptr);
    for (const std::size_t earlier : node->after) ends[earlier] = nullptr;
  }
  std::erase(ends, nullptr);
  return ends;
}

Executable::Executable(Scheduler& scheduler, const Graph& graph, bool with_user_objects)
    : scheduler_(scheduler), card_(graph.card_) {
  const std::scoped_lock lock(graph.mutex_);
  if (with_user_objects) user_objects_ = graph.user_objects_;
  std::vector<std::size_t> tails;  // The last node of each branch so far.
  for (const auto& node : graph.nodes_) {
    auto tail = std::ranges::find_first_of(tails, node->after);
    if (tail == tails.end()) tail = tails.insert(tail, 0);
    *tail = nodes_.size();
    branch_of_.push_back(tail - tails.begin());
    nodes_.push_back(*node);
  }
  for (std::size_t branch = 1; branch < tails.size(); ++branch) {
    auto& stream =
        side_streams_.emplace_back(scheduler.make_stream(card_, Stream::Kind::non_blocking));
    leases_.push_back(std::move(stream->lease));
  }
}

/// Everything that can be refused, before anything is enqueued.
std::vector<Action> Executable::prepare() const {
  std::vector<Action> actions;
  for (const Node& node : nodes_) {
    const Event* event = event_of(node);
    if (event != nullptr && event->destroyed) {
      fail(ErrorCode::invalid_usage, "a graph was launched after its event had been destroyed");
    }
    actions.push_back(event != nullptr ? do_nothing : std::get<ActionFactory>(node.task)());
  }
  return actions;
}

void Executable::launch(const std::shared_ptr<Stream>& stream) {
  require(stream->card == card_);
  const std::scoped_lock lock(mutex_);
  std::vector<Action> actions = prepare();

  // With branches, the real runtime looks up what every wait node waits for before any node
  // records.
  const bool has_branches = !side_streams_.empty();
  std::vector<StreamPoint> records_at_launch(nodes_.size());
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (const Event* event = event_of(nodes_[i])) records_at_launch[i] = event->last().point;
  }

  const StreamPoint start = scheduler_.enqueue(stream, do_nothing);
  std::vector<StreamPoint> done;
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = nodes_[i];
    const auto& branch = branch_of_[i] == 0 ? stream : side_streams_[branch_of_[i] - 1];
    std::vector<StreamPoint> after{start};
    for (const std::size_t earlier : node.after) after.push_back(done[earlier]);
    if (const auto* wait = std::get_if<WaitForEvent>(&node.task)) {
      after.push_back(has_branches ? records_at_launch[i] : wait->event->last().point);
    }
    const auto* record = std::get_if<RecordEvent>(&node.task);
    done.push_back(record != nullptr
                       ? record->event->record(scheduler_, branch, std::move(after))
                       : scheduler_.enqueue(branch, std::move(actions[i]), std::move(after)));
  }
  scheduler_.enqueue(stream, [kept = user_objects_] { return Progress::done; }, std::move(done));
}

}  // namespace riser::vgpu
