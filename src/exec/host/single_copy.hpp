// Lets a host rank read large blocks straight from its peers' own memory, in place of two copies
// through a queue.
//
// A job that may do so begins with a handshake. Each writer *offers* its block's address, or
// nothing, which one that only sends may show by sending its first chunk. Its readers copy the
// block with process_vm_readv. The writer then *concludes*: either all have their copy, or one
// could not read, and the block goes through the queue after all.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "base/posix.hpp"
#include "exec/host/host_steps.hpp"
#include "exec/host/reduce.hpp"
#include "transports/ccnuma/window_header.hpp"

namespace riser {

/// The kernel pins each page that it reads, so a single copy wins on huge pages and may well lose
/// on small ones. Now and then, calls of one kind take turns at both ways, and the readers time
/// them.
class CopyTrials {
 public:
  /// The first calls through a queue also pay for its pages.
  static constexpr std::uint32_t kQueueTurns = 6;
  static constexpr std::uint32_t kSingleTurns = 3;
  static constexpr std::uint32_t kPeriod = 1024;

  /// Begins a call, and gives the way that all ranks take if it is part of a trial.
  std::optional<bool> next_is_single() {
    const std::uint32_t turn = calls_++ % kPeriod;
    if (turn == 0) least_costs_ = {kUnknown, kUnknown};
    return turn < kQueueTurns + kSingleTurns ? std::optional(turn >= kQueueTurns) : std::nullopt;
  }

  /// For a call in a trial. A disturbance only ever adds to its cost.
  void record(bool is_single, float cost) {
    float& least = least_costs_[is_single ? 1 : 0];
    least = std::min(least, cost);
  }

  [[nodiscard]] bool favour_single() const { return least_costs_[1] < least_costs_[0]; }

 private:
  static constexpr float kUnknown = 1e30F;

  std::array<float, 2> least_costs_{};
  std::uint32_t calls_ = 0;
};

/// One rank's side, for its collectives. Nothing here waits.
class SingleCopy {
 public:
  static constexpr std::uint64_t kLeastBytes = 256 << 10;

  struct Progress {
    bool moved = false;
    bool is_over = false;
    const HostEnd* awaited = nullptr;  ///< The last that it looked at, if any.
    bool is_mismatch = false;          ///< That end holds a message of another call.
  };

  SingleCopy(ccnuma::WindowHeader own, const ReduceLoops& loops) : own_(own), loops_(loops) {}

  /// Equal on all ranks of a communicator that has one node.
  static bool suits(const Job& job);

  /// `may_offer` is false if the input has a better way to its readers.
  void begin(const Job& job, std::span<const HostStep> steps, ccnuma::Tag tag, bool may_offer,
             bool streams);
  Progress shake_hands();
  /// After the handshake. If not, the job's steps must run, but for the ends that are `bypassed`.
  [[nodiscard]] bool has_moved_everything() const;
  void end();

 private:
  struct Offer;
  enum class Phase : std::uint8_t { offer, meet, keep, read, conclude, hear, over };

  /// Each takes one step through one phase, and says whether that is done.
  bool offer(const HostStep& step, Progress& progress);
  bool meet(const HostStep& step, Progress& progress);
  bool keep(const HostStep& step, Progress& progress);
  bool read(const HostStep& step, Progress& progress);
  bool conclude(const HostStep& step, Progress& progress);
  bool hear(const HostStep& step, Progress& progress);

  bool has_message(const HostEnd& end, Progress& progress) const;
  [[nodiscard]] bool readers_want_it(const HostEnd& end) const;
  [[nodiscard]] std::uint64_t call_number() const {
    return Signature::unpack(tag_).number + std::uint64_t{1};
  }
  [[nodiscard]] Chunk next_piece() const;
  [[nodiscard]] bool read_piece(const Offer& offer, const HostStep& step) const;

  ccnuma::WindowHeader own_;
  const ReduceLoops& loops_;
  /// A reader finds it at the offered place only if the process number means the same to both.
  std::uint64_t secret_ = random_number();
  std::int64_t process_ = getpid();
  std::map<std::pair<Collective, int>, CopyTrials> trials_;

  // The current job's.
  const Job* job_ = nullptr;
  std::span<const HostStep> steps_;
  ccnuma::Tag tag_{};
  Collective collective_{};
  int size_class_ = 0;
  std::optional<bool> trial_;
  /// Its peers' blocks go where its own are still to be sent from, so it needs the queues both
  /// ways.
  bool overwrites_input_ = false;
  bool may_offer_ = false;
  bool streams_ = false;
  bool has_offers_ = false;  ///< Its own.
  Phase phase_ = Phase::over;
  std::size_t step_ = 0;
  std::uint64_t copied_bytes_ = 0;  ///< Of that step's block.
  /// In a trial, when the rank first knew that all its writers had begun.
  std::chrono::steady_clock::time_point start_;
};

}  // namespace riser
