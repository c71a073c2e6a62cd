// What the shim keeps beside each MPI communicator.
#pragma once

#include <memory>
#include <optional>

#include "api/mpi/comm_pair.hpp"
#include "api/mpi/library.hpp"

namespace riser::mpi {

/// One thread uses it at a time, as MPI asks of a communicator's collectives.
class CommState {
 public:
  explicit CommState(MPI_Comm comm);

  [[nodiscard]] const Membership& membership() const { return membership_; }

  /// Collective, for each call that Riser could serve. Null on all ranks while the communicator has
  /// done too little to be worth a start, and for ever if it cannot have one.
  CommPair* comm_pair_for(std::uint64_t block_bytes, Peers& peers) {
    if (warming_up_) warm_up(block_bytes, peers);
    return comm_pair_.get();
  }
  [[nodiscard]] bool is_warming_up() const { return warming_up_; }
  [[nodiscard]] CommPair* comm_pair() const { return comm_pair_.get(); }
  /// Destroys the CommPair, and passes all later calls on.
  void shut_down();

 private:
  void warm_up(std::uint64_t block_bytes, Peers& peers);

  Membership membership_;
  bool warming_up_;
  std::optional<std::int64_t> calls_left_;
  std::unique_ptr<CommPair> comm_pair_;
};

/// Null for MPI_COMM_NULL, and while MPI is not running.
CommState* comm_state_of(MPI_Comm comm);

/// Calls PMPI_Comm_free or the like, and drops the state after it.
int free_communicator(MPI_Comm* comm, int (*library_free)(MPI_Comm*));

/// After PMPI_Init. MPI_Finalize waits for the other ranks, so one that still waits for this rank
/// in a served call must learn before then that it has left.
void shut_down_at_finalize();

/// After PMPI_Finalize.
void drop_all_comm_states();

}  // namespace riser::mpi
