#pragma once

#include <limits>
#include <list>
#include <tuple>

#include "api/torch/tag_matcher.hpp"
#include "base/deadline.hpp"

namespace riser::pytorch {

/// Takes a rank's operations through their steps. It never waits, and leaves it to its caller to
/// drive the executor. One thread uses it at a time.
class Runner {
 public:
  explicit Runner(Comm& comm);

  [[nodiscard]] HostExecutor& executor() const { return open_calls_.executor(); }

  void add(Operation operation);
  /// Starts and ends all that it can. If it throws, the rank cannot go on.
  void poll();
  void fail_all(const Error& error);
  /// From now on, every operation counts as awaited.
  void begin_closing() { closing_ = true; }

  [[nodiscard]] bool idle() const { return collectives_.empty() && messages_.empty(); }
  [[nodiscard]] bool has_collectives() const { return !collectives_.empty(); }
  /// Whether a peer needs any operation that is left.
  [[nodiscard]] bool owes_peers() const;

 private:
  /// An operation's next step and open parts, and its job's position.
  using Position = std::tuple<std::size_t, std::size_t, HostExecutor::Position>;

  struct Running {
    Operation operation;
    std::size_t next_step = 0;
    std::size_t open_parts = 0;
    std::optional<Deadline> deadline = {};
    Position position = {};  ///< Of a collective, when that deadline began.
    Outcome outcome = {};
    std::shared_ptr<std::byte[]> copy = {};  ///< What a send reads in place of its tensor.

    void end(const Outcome& result);
  };

  /// Says whether it has ended.
  bool advance(Running& running, bool& moved);
  /// Open sends from this memory go on from copies, so that it may change.
  void copy_sends_from(std::span<const Tensor> tensors);
  void start_step(Running& running, const Operation::Step& step);
  void renew_deadline(Running& running) const;
  void require_time_left(const Running& running) const;

  OpenCalls open_calls_;
  TagMatcher matcher_;
  std::list<Running> collectives_;
  std::list<Running> messages_;
  bool closing_ = false;
  /// Each collective's messages get a new tag, below kLeastProgramTag.
  std::int64_t collective_tag_ = std::numeric_limits<std::int64_t>::min();
};

}  // namespace riser::pytorch
