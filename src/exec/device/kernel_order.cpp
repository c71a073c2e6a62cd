#include "exec/device/kernel_order.hpp"

#include <algorithm>

namespace riser {
namespace {

/// More captures than this are not open at once.
constexpr std::size_t kRememberedGraphs = 16;

/// hipStreamPerThread is another stream on each thread.
bool names_one_stream(hip::Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) != 2; }

}  // namespace

KernelOrder::Graph* KernelOrder::find(const hip::Capture& capture) {
  const auto graph = std::ranges::find(graphs_, capture.id(), &Graph::capture_id);
  return graph != graphs_.end() ? &*graph : nullptr;
}

void KernelOrder::follow(hip::Stream stream) const {
  if (last_stream_ && (*last_stream_ != stream || !names_one_stream(stream)))
    hip::await(stream, last_eager_);
  if (mixes_graphs_ && !graphs_.empty()) hip::await(stream, replayed_.get());
}

void KernelOrder::finish() const {
  const hip::OwnedStream stream = hip::create_stream();
  follow(stream.get());
  hip::check(hip::runtime().hipStreamSynchronize(stream.get()), "finish the communicator's calls");
  // No event tells of such a replay, but a free waits for all of the card's streams.
  if (has_unordered_graphs()) hip::allocate_pinned(1).reset();
}

void KernelOrder::before_kernel(const LaunchSite& site,
                                const std::function<std::shared_ptr<void>()>& owner) {
  if (!site.capture) return follow(site.stream);
  const hip::Capture& capture = *site.capture;
  if (const Graph* graph = find(capture)) return capture.follow(graph->tail);

  if (!capture.keep_alive(owner())) kept_for_ever_ = owner();
  if (mixes_graphs_) {
    capture.await(launched_.get());
    capture.await(replayed_.get());
  }
  if (graphs_.size() == kRememberedGraphs) graphs_.pop_front();
  graphs_.push_back({capture.id(), {}});
}

/// A graph's node waits for one event, so with mixing every eager call records that one.
hip::Event KernelOrder::end_event(const LaunchSite& site) const {
  return site.capture || mixes_graphs_ ? nullptr : ended_.get();
}

void KernelOrder::after_kernel(const LaunchSite& site, hip::Event given) {
  if (!site.capture) {
    last_eager_ = given == ended_.get() ? given : launched_.get();
    if (last_eager_ != given) hip::record(last_eager_, site.stream);
    last_stream_ = site.stream;
    return;
  }
  // Any call may be the graph's last. The node stays in the chain, as branches slow a replay down.
  if (mixes_graphs_) site.capture->record(replayed_.get());
  find(*site.capture)->tail = site.capture->tail();
}

}  // namespace riser
