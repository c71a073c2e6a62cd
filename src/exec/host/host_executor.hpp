#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "exec/host/reduce.hpp"
#include "exec/program.hpp"
#include "transports/ccnuma/doorbell.hpp"
#include "transports/ccnuma/host_queue.hpp"

namespace riser {

/// Slots that fit L1 keep a chunk in cache between its two steps, and a queue within L2.
inline constexpr ccnuma::Geometry kHostGeometry{.lanes = 1, .slots = 8, .slot_bytes = 32 << 10};
inline constexpr ChunkLimits kHostChunks{1, kHostGeometry.slot_bytes, kHostGeometry.slot_bytes};

/// Runs one rank's jobs on the CPU, in order. It never blocks: see drive().
/// One thread uses it at a time, but any may call abort() and failure().
class HostExecutor {
 public:
  struct Options {
    int rank;
    double timeout_seconds;
    bool crowded;  ///< There are more ranks than cores, so spinning would hold up a peer.
  };

  /// `windows` is by rank. The program and the windows outlive the executor.
  HostExecutor(const Program& program, std::span<const ccnuma::Windows> windows, Options options);

  void enqueue(const Job& job) { jobs_.push_back(job); }
  [[nodiscard]] bool idle() const { return jobs_.empty(); }

  /// Runs steps until one would have to wait, and says whether any ran.
  bool advance();

  /// Wakes any peer that advance() may have missed. Call it before leaving the executor busy for
  /// long; becoming idle does so by itself.
  void notify_for_certain();

  /// Throws if the executor was aborted, or if `waited_seconds` without progress is too long.
  void check_stall(double waited_seconds) const;

  /// Drops all jobs for good: the queues no longer match the peers'.
  void fail(const Error& error);
  void abort();
  [[nodiscard]] std::optional<Error> failure() const;

  [[nodiscard]] const ccnuma::Doorbell& doorbell() const { return doorbell_; }
  [[nodiscard]] bool crowded() const { return options_.crowded; }

 private:
  struct End {
    ccnuma::HostQueue queue;
    std::vector<ccnuma::Doorbell> peers;
    bool touched = false;
  };

  bool advance_job(const Job& job, bool& moved);
  bool ready(const BoundStep& step);
  void run(const Job& job, const BoundStep& step, const Chunk& chunk);
  void move_bytes(const Job& job, const BoundStep& step, Transfer& transfer) const;
  void notify(End& end);

  const Program& program_;
  Options options_;
  ccnuma::Doorbell doorbell_;
  std::vector<End> ends_;
  std::vector<End*> touched_;
  const SimdTarget& simd_ = simd_targets().front();

  std::vector<Job> jobs_;
  std::size_t job_ = 0;
  std::uint64_t iteration_ = 0;
  std::uint32_t step_ = 0;
  std::uint32_t call_number_ = 1;
  std::uint32_t awaited_end_ = 0;

  std::atomic<bool> aborted_{false};
  std::atomic<bool> failed_{false};
  std::optional<Error> failure_;  ///< Written once, before failed_.
};

}  // namespace riser
