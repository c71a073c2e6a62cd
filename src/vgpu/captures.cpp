#include "vgpu/captures.hpp"

#include <algorithm>

namespace riser::vgpu {
namespace {

using hip::CaptureMode;

bool contains(std::span<const hip::GraphNode> nodes, hip::GraphNode node) {
  return std::ranges::find(nodes, node) != nodes.end();
}

void merge(std::vector<hip::GraphNode>& nodes, std::span<const hip::GraphNode> more) {
  for (const hip::GraphNode node : more) {
    if (!contains(nodes, node)) nodes.push_back(node);
  }
}

}  // namespace

Captures::Place* Captures::place_of(const Stream* stream) {
  const auto entry = streams_.find(stream);
  return entry != streams_.end() ? &entry->second : nullptr;
}

void Captures::close(const std::shared_ptr<Capture>& capture) {
  std::erase_if(streams_, [&](const auto& entry) { return entry.second.capture == capture; });
  std::erase_if(events_, [&](const auto& entry) { return entry.second.place.capture == capture; });
}

void Captures::begin(const Stream& stream, CaptureMode mode, std::shared_ptr<Graph> graph) {
  const std::scoped_lock lock(mutex_);
  require(place_of(&stream) == nullptr, Status::illegal_state);
  streams_[&stream].capture = std::make_shared<Capture>(
      Capture{++last_id_, mode, &stream, std::this_thread::get_id(), std::move(graph)});
}

Captures::Outcome Captures::end(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  require(place_of(&stream) != nullptr, Status::illegal_state);
  const Place last = *place_of(&stream);
  const Capture& capture = *last.capture;
  require(capture.origin == &stream, Status::capture_unmatched);
  require(capture.mode == CaptureMode::relaxed || capture.thread == std::this_thread::get_id(),
          Status::capture_wrong_thread);
  close(last.capture);
  if (!capture.valid) return {capture.graph, Status::capture_invalidated};
  const bool joined = std::ranges::all_of(capture.graph->loose_ends(), [&](hip::GraphNode node) {
    return contains(last.after, node) || contains(capture.dropped, node);
  });
  return {capture.graph, joined ? Status::success : Status::capture_unjoined};
}

std::shared_ptr<Graph> Captures::forget(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  const auto entry = streams_.extract(&stream);
  if (!entry || entry.mapped().capture->origin != &stream) return nullptr;
  close(entry.mapped().capture);
  return entry.mapped().capture->graph;
}

void Captures::forget(const Event& event) {
  const std::scoped_lock lock(mutex_);
  events_.erase(&event);
}

Captures::Info Captures::info(const Stream& stream) const {
  const std::scoped_lock lock(mutex_);
  if (stream.kind == Stream::Kind::null) {
    for (const auto& [other, place] : streams_) {
      require(other->kind != Stream::Kind::blocking || !place.capture->valid,
              Status::capture_implicit);
    }
  }
  const auto entry = streams_.find(&stream);
  if (entry == streams_.end()) return {};
  const auto& [capture, after] = entry->second;
  if (!capture->valid) return {hip::CaptureStatus::invalidated};
  return {hip::CaptureStatus::active, capture->id, capture->graph.get(), after};
}

void Captures::update_dependencies(const Stream& stream, std::span<const hip::GraphNode> nodes,
                                   bool replace) {
  const std::scoped_lock lock(mutex_);
  Place* place = place_of(&stream);
  require(place != nullptr, Status::illegal_state);
  // The caller may pass back the very array that info() gave it.
  std::vector<hip::GraphNode> after = replace ? std::vector<hip::GraphNode>() : place->after;
  merge(after, nodes);
  static_cast<void>(place->capture->graph->indices_of(after));
  if (replace) merge(place->capture->dropped, place->after);
  place->after = std::move(after);
}

bool Captures::take(const Stream& stream, const ActionFactory& make_action) {
  const std::scoped_lock lock(mutex_);
  Place* place = place_of(&stream);
  if (place == nullptr) return false;
  require(place->capture->valid, Status::capture_invalidated);
  place->after = std::vector{place->capture->graph->add(make_action, place->after)};
  return true;
}

bool Captures::take_record(const std::shared_ptr<Stream>& stream, const Event& event) {
  const std::scoped_lock lock(mutex_);
  const Place* place = place_of(stream.get());
  const bool captured = place != nullptr && place->capture->valid;
  events_[&event] = {stream, captured ? *place : Place{}};
  return captured;
}

bool Captures::take_wait(const Stream& stream, const Event& event) {
  const std::scoped_lock lock(mutex_);
  const auto entry = events_.find(&event);
  if (entry == events_.end()) return false;
  const auto& [recorder, recorded] = entry->second;
  if (!recorded.capture) {
    const Place* now = place_of(recorder.get());
    require(now == nullptr || !now->capture->valid, Status::capture_isolation);
    return false;
  }
  require(stream.kind != Stream::Kind::null, Status::invalid_handle);
  Place& place = streams_.try_emplace(&stream, Place{recorded.capture, {}}).first->second;
  require(place.capture == recorded.capture, Status::capture_isolation);
  merge(place.after, recorded.after);
  return true;
}

std::shared_ptr<Stream> Captures::recorder_of(const Event& event) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = events_.find(&event);
  return entry != events_.end() ? entry->second.stream : nullptr;
}

template <class Forbids>
void Captures::refuse_if_any(Status error, Forbids forbids) {
  const std::scoped_lock lock(mutex_);
  bool allowed = true;
  for (auto& [stream, place] : streams_) {
    if (forbids(stream, *place.capture)) allowed = place.capture->valid = false;
  }
  require(allowed, error);
}

void Captures::check_unsafe_call(CaptureMode thread_mode) {
  if (thread_mode == CaptureMode::relaxed) return;
  refuse_if_any(Status::capture_unsupported, [&](const Stream*, const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != CaptureMode::relaxed;
    return capture.mode == CaptureMode::global && thread_mode == CaptureMode::global;
  });
}

void Captures::check_none(Status error) {
  refuse_if_any(error, [](const Stream*, const Capture&) { return true; });
}

void Captures::check_waiting_for(const Stream& stream, CaptureMode thread_mode) {
  if (stream.kind == Stream::Kind::null) return;
  refuse_if_any(Status::capture_unsupported,
                [&](const Stream* member, const Capture&) { return member == &stream; });
  check_unsafe_call(thread_mode);
}

void Captures::check_not_captured(const Event& event, bool any_record) {
  refuse_if_any(Status::captured_event, [&](const Stream* member, const Capture& capture) {
    const auto entry = events_.find(&event);
    return capture.valid && entry != events_.end() && entry->second.stream.get() == member &&
           (any_record || entry->second.place.capture);
  });
}

}  // namespace riser::vgpu
