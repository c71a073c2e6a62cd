// One call of PyTorch's, as the steps that carry it out.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "api/torch/tensor.hpp"
#include "collectives/call.hpp"
#include "riser/error.hpp"

namespace riser::pytorch {

inline constexpr int kAnyRank = -1;
inline constexpr std::int64_t kLeastProgramTag = std::numeric_limits<int>::min();

using Scratch = std::unique_ptr<std::byte[]>;

struct Message {
  bool sends;
  int peer;
  std::int64_t tag;
  std::byte* data;
  std::uint64_t bytes;
  std::string_view type;
};

/// The program's memory that an operation uses.
struct Footprint {
  std::vector<Tensor> reads;
  std::vector<Tensor> writes;
};

struct Outcome {
  std::optional<Error> error = {};
  int source = kAnyRank;  ///< Who sent what was received last.
};

struct Operation {
  /// Its parts start in this order, and all end before the next step starts.
  struct Step {
    std::function<void()> local = {};
    std::optional<Call> call = {};
    std::vector<Message> messages = {};
  };

  std::vector<Step> steps;
  std::vector<Scratch> scratch;
  /// Dropped just before `on_end` is called.
  std::shared_ptr<const Footprint> footprint;
  /// Collectives run one after another. Sends and receives run beside them, and beside each other.
  bool is_collective = true;
  /// A limit from its start to its end, if not 0.
  double timeout_seconds = 0;
  /// For a collective whose caller blocks: its time also counts while earlier ones run.
  bool is_timed_from_call = false;
  /// A send or a receive may be posted long before it is due, so its time counts only from when
  /// this is set. It lives as long as `on_end`. Null counts from the start.
  const std::atomic<bool>* awaited = nullptr;
  /// Called once, on any thread, when the buffers are no longer used. It must not block or throw.
  std::function<void(const Outcome&)> on_end;

  /// Of a send or a receive.
  [[nodiscard]] const Message& message() const {
    const auto has_message = [](const Step& step) { return !step.messages.empty(); };
    return std::ranges::find_if(steps, has_message)->messages.front();
  }
};

}  // namespace riser::pytorch
