// What the shim keeps beside each MPI communicator.
#pragma once

#include <memory>
#include <optional>

#include "api/mpi/comm_pair.hpp"
#include "api/mpi/library.hpp"
#include "api/mpi/persistent_runner.hpp"
#include "api/mpi/recent_calls.hpp"
#include "api/mpi/requests.hpp"
#include "api/mpi/reused_calls.hpp"

namespace riser::mpi {

/// One thread uses it at a time, as MPI asks of a communicator's collectives.
class CommState {
 public:
  explicit CommState(MPI_Comm comm);
  ~CommState();

  /// These bracket each call, and the state outlives a free between them.
  void enter() { ++depth_; }
  void leave() {
    if (--depth_ == 0 && is_freed_) destroy();
  }
  /// MPI may make progress within a free, and a handler that heard of an error then might free the
  /// communicator again. So its errors go elsewhere from the start, and come back if the free
  /// fails.
  void begin_free() { *error_comm_ = is_in_error_handler() ? MPI_COMM_NULL : MPI_COMM_WORLD; }
  void cancel_free() { *error_comm_ = membership_.comm; }
  /// For a communicator that has been freed. Takes null.
  static void retire(std::unique_ptr<CommState> state);

  [[nodiscard]] const Membership& membership() const { return membership_; }
  [[nodiscard]] Peers& peers() { return peers_; }
  /// Those that the CommPair's host rank has served.
  [[nodiscard]] RecentCalls& recent_calls() { return recent_calls_; }
  /// Null without a CommPair.
  [[nodiscard]] ReusedCalls* reused_calls() const { return reused_calls_.get(); }
  [[nodiscard]] ErrorComm error_comm() const { return error_comm_; }
  /// An error handler may free the communicator in the middle of a call.
  [[nodiscard]] bool is_freed() const { return is_freed_; }
  /// Equal on all ranks. Which nonblocking and persistent calls can be served.
  [[nodiscard]] RequestSupport request_support() const { return request_support_; }

  /// Collective, for each call that Riser could serve. Null on all ranks while the communicator has
  /// done too little to be worth a start, and for ever if it cannot have one. A start waits for all
  /// ranks, so it is left to a call that may synchronise them, or without a warm-up to any that
  /// blocks.
  CommPair* comm_pair_for(std::uint64_t block_bytes, bool blocks, bool may_synchronise) {
    if (warming_up_) warm_up(block_bytes, blocks, may_synchronise);
    return comm_pair_.get();
  }
  [[nodiscard]] bool is_warming_up() const { return warming_up_; }
  /// Equal on all ranks. Whether to serve calls even where that does not pay.
  [[nodiscard]] bool serves_all() const { return serves_all_; }
  [[nodiscard]] CommPair* comm_pair() const { return comm_pair_.get(); }
  /// Collective. Null on all ranks if it cannot start.
  std::shared_ptr<PersistentRunner> persistent_runner();
  /// Lets go of the Comms, and passes all later calls on.
  void shut_down();

 private:
  void destroy();
  void warm_up(std::uint64_t block_bytes, bool blocks, bool may_synchronise);

  Membership membership_;
  LibraryPeers peers_{membership_};
  RecentCalls recent_calls_{membership_};
  std::shared_ptr<std::atomic<MPI_Comm>> error_comm_ =
      std::make_shared<std::atomic<MPI_Comm>>(membership_.comm);
  int depth_ = 0;
  bool is_freed_ = false;
  bool warming_up_;
  bool tries_persistent_;
  bool serves_all_;
  RequestSupport request_support_;
  int warm_up_calls_;
  std::int64_t calls_ = 0;
  std::unique_ptr<CommPair> comm_pair_;
  std::unique_ptr<ReusedCalls> reused_calls_;
  std::shared_ptr<PersistentRunner> persistent_runner_;
};

/// Null for MPI_COMM_NULL, and while MPI is not running.
CommState* comm_state_of(MPI_Comm comm);

/// Calls PMPI_Comm_free or the like, and drops the state after it.
int free_communicator(MPI_Comm* comm, int (*library_free)(MPI_Comm*));

/// Collective, after PMPI_Init. It starts MPI_COMM_WORLD, since the program's first call may be one
/// that must not wait for the other ranks.
void start_serving();

/// After PMPI_Finalize.
void drop_all_comm_states();

}  // namespace riser::mpi
