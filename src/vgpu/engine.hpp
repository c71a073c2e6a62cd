// Streams, and the one thread that runs them for all of a process's cards. With one thread, the
// seed decides how cards interleave, and the model needs no locks.
#pragma once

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

struct Stream {
  enum class Kind : std::uint8_t { null, blocking, non_blocking };

  struct Command {
    Action action;
    std::vector<StreamPoint> after;
  };

  int card;
  Kind kind;
  std::deque<Command> commands = {};
  std::uint64_t completed = 0;
};

class Engine {
 public:
  explicit Engine(Hardware& hardware) : hardware_(hardware) {}

  /// A card's null stream and its blocking streams also wait for each other.
  StreamPoint enqueue(const std::shared_ptr<Stream>& stream, Action action,
                      std::vector<StreamPoint> after = {});

  /// What a synchronisation with this stream has to wait for.
  [[nodiscard]] std::vector<StreamPoint> pending_on(const std::shared_ptr<Stream>& stream) const;
  [[nodiscard]] std::vector<StreamPoint> pending_on(int card) const;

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
  bool started_ = false;
};

}  // namespace riser::vgpu
