// Streams, and the one thread that runs them for all of a process's cards. With one thread, the
// seed decides how cards interleave, and the model needs no locks.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "vgpu/workgroup.hpp"

namespace riser::vgpu {

struct Stream;

/// Reached when the stream has completed this many commands.
struct StreamPoint {
  std::shared_ptr<Stream> stream;
  std::uint64_t commands = 0;
};

/// Called again and again, until it is done. It never blocks.
using Action = std::function<Progress()>;

inline Progress do_nothing() { return Progress::done; }

/// A card's streams share a few of these, and each runs its commands one by one, as submitted.
struct HardwareQueue {
  std::deque<std::shared_ptr<Stream>> turns;  ///< The stream of each command.
};

/// Counts a stream among its queue's users, for as long as it is held.
using QueueLease = std::shared_ptr<HardwareQueue>;

struct Stream {
  enum class Kind : std::uint8_t { null, blocking, non_blocking };

  struct Command {
    Action action;
    std::vector<StreamPoint> after;
  };

  Stream(int owner, Kind its_kind, QueueLease on)
      : card(owner), kind(its_kind), queue(*on), lease(std::move(on)) {}

  const int card;
  const Kind kind;
  HardwareQueue& queue;
  QueueLease lease;
  std::atomic<bool> destroyed = false;
  std::mutex submission;  ///< Held to add a command, and by a free while it waits for this stream.
  std::deque<Command> commands;
  std::uint64_t completed = 0;
};

class Scheduler {
 public:
  explicit Scheduler(Hardware& hardware) : hardware_(hardware) {}

  /// On a new hardware queue while the card has one left, and then on the least used. Low, normal
  /// and high priority each have queues of their own.
  std::shared_ptr<Stream> make_stream(int card, Stream::Kind kind, int priority = 0);

  /// A card's null stream and its blocking streams also wait for each other.
  StreamPoint enqueue(const std::shared_ptr<Stream>& stream, Action action,
                      std::vector<StreamPoint> after = {});

  /// What a synchronisation with this stream has to wait for.
  [[nodiscard]] std::vector<StreamPoint> pending_on(const std::shared_ptr<Stream>& stream) const;
  [[nodiscard]] std::vector<StreamPoint> pending_on(int card) const;

  /// For an action.
  [[nodiscard]] TimeModel::Time now(int card) const { return hardware_.time.now(card); }

  [[nodiscard]] bool reached(const std::vector<StreamPoint>& points) const;
  void wait_for(const std::vector<StreamPoint>& points);

 private:
  [[noreturn]] void run();
  Progress run_heads(std::unique_lock<std::mutex>& lock);
  [[nodiscard]] std::vector<StreamPoint> implied_by(const Stream& stream) const;

  Hardware& hardware_;
  mutable std::mutex mutex_;
  std::condition_variable work_added_;
  std::condition_variable work_done_;
  std::vector<std::shared_ptr<Stream>> busy_;
  std::array<std::array<std::vector<QueueLease>, 3>, kMaxCards> queues_;
  bool started_ = false;
};

}  // namespace riser::vgpu
