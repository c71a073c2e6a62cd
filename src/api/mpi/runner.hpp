#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "api/mpi/open_work.hpp"
#include "api/mpi/operation.hpp"
#include "api/mpi/peers.hpp"
#include "base/deadline.hpp"

namespace riser {
class Comm;
class HostExecutor;
}  // namespace riser

namespace riser::mpi {

/// MPI libraries buffer blocks of up to this size, and programs rely on that: a rank that only
/// sends does not wait for the others.
inline constexpr std::uint64_t kEagerBytes = 64 << 10;

/// Runs operations on a host rank, one at a time and in the order in which they are given. One
/// thread gives them at a time, and any may advance them.
class Runner final : public OpenWork, public std::enable_shared_from_this<Runner> {
 public:
  explicit Runner(std::shared_ptr<Comm> comm);

  [[nodiscard]] Comm& comm() const { return *comm_; }

  /// Returns when the stage's buffers are the caller's again. Input overlaps output only in place.
  void run(Stage stage, Peers& peers);
  void run(Operation& operation, Peers& peers);
  /// Leaves it open, unless it can end at once. Says whether it has, and without an error.
  bool start(const std::shared_ptr<Operation>& operation);
  /// Takes the number of a call that is passed on, so that a rank that serves it finds the
  /// mismatch. It waits for nobody, and never fails.
  void skip(Collective collective);

  Progress advance(bool may_call_mpi) override;

 private:
  class CopiedStage;

  const Job& prepare(StageCall& each);
  void submit(Stage stage);
  /// For a stage that has been submitted.
  void wait(Stage stage, Peers& peers);
  [[nodiscard]] bool may_run_ahead(Stage stage) const;
  void run_ahead(Stage stage, bool is_submitted);
  /// False if the stage has run ahead instead.
  bool await_turn(Stage stage, Peers& peers);
  /// Says whether anything moved.
  bool advance_operations(bool may_call_mpi);
  bool advance_first(bool may_call_mpi, bool& moved);
  bool run_at_once(Operation& operation, std::optional<Error>& error);
  bool start_next_stage(Operation& operation);
  Error abort_after_exception();
  bool run_open_operation_ahead();
  [[nodiscard]] double stalled_seconds();

  std::shared_ptr<Comm> comm_;
  HostExecutor& executor_;
  std::uint32_t calls_ = 0;
  std::atomic<std::uint64_t> copied_bytes_{0};
  /// Without open operations, the giving thread uses the executor without the lock.
  std::atomic<bool> has_open_{false};

  std::mutex mutex_;  ///< Guards what follows.
  std::deque<std::shared_ptr<Operation>> open_;
  Stage open_stage_;  ///< The last that was submitted.
  /// So many of the first open operations are known to be copied stages.
  std::size_t leading_copies_ = 0;
  /// The next stage of the operation after those, if it has been asked for before its turn.
  std::optional<Stage> early_stage_;
  bool is_listed_ = false;  ///< As open work.
  /// Since the open operations last moved, once it is found that they do not.
  std::optional<RunningTime> stall_;
};

}  // namespace riser::mpi
