#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "hip/capture.hpp"
#include "hip/resources.hpp"

namespace riser {

/// A stream that a kernel is launched on, or captured from.
struct LaunchSite {
  hip::Stream stream;
  std::optional<hip::Capture> capture;
};

/// Keeps one rank's kernels in the order in which they were launched, on whichever streams, since
/// two must never use one queue at once.
class KernelOrder {
 public:
  /// On the current card. Without `mixes_graphs`, the caller orders each replay with all else.
  explicit KernelOrder(bool mixes_graphs) : mixes_graphs_(mixes_graphs) {}

  /// A graph holds `owner`, which owns all that the kernel uses, for as long as it may be replayed.
  void before_kernel(const LaunchSite& site, const std::function<std::shared_ptr<void>()>& owner);
  /// The event to give the launch, or null.
  [[nodiscard]] hip::Event end_event(const LaunchSite& site) const;
  /// `given` is what the launch was given, perhaps by another rank's order.
  void after_kernel(const LaunchSite& site, hip::Event given = nullptr);

  /// Makes a stream that is not capturing wait for every kernel that it keeps in order.
  void follow(hip::Stream stream) const;
  /// Waits for every kernel so far, on the current card.
  void finish() const;
  [[nodiscard]] bool has_graphs() const { return !graphs_.empty(); }
  /// Whether there may be replays that follow() knows nothing of.
  [[nodiscard]] bool has_unordered_graphs() const { return !mixes_graphs_ && has_graphs(); }

 private:
  struct Graph {
    std::uint64_t capture_id;
    std::vector<hip::GraphNode> tail;
  };

  Graph* find(const hip::Capture& capture);

  bool mixes_graphs_;
  /// Two events, since the runtime skips a wait once the stream of an event's last hipEventRecord
  /// is destroyed, even if a graph has recorded it since.
  hip::OwnedEvent launched_ = hip::create_event();
  hip::OwnedEvent replayed_ = hip::create_unfenced_event();
  /// Only ever given to launches, since the runtime would remember the stream of a record.
  hip::OwnedEvent ended_ = hip::create_unfenced_event();
  hip::Event last_eager_ = nullptr;  ///< `launched_` or `ended_`.
  std::optional<hip::Stream> last_stream_;
  std::deque<Graph> graphs_;  ///< The latest, since some may still be under capture.
  std::shared_ptr<void> kept_for_ever_;
};

}  // namespace riser
