#pragma once

#include "api/mpi/served_call.hpp"

namespace riser::mpi {

/// A reduction or scan for which Riser has no loop or no plan. Each rank collects the contributions
/// to its slice of the elements, and has MPI_Reduce_local combine them in rank order. So any
/// operation and datatype will do.
///
/// In a *direct* call, each rank's slice is the result that it wants. Otherwise the slices are
/// equal, and a second stage returns the results. Rounds of both keep the scratch memory small.
class LocalReduction final : public ServedCall {
 public:
  /// A round takes at least so much of each slice.
  static constexpr MPI_Count kLeastMessageBytes = 16 << 10;

  LocalReduction(Exchange exchange, const Arithmetic& label);

 private:
  struct Slice {
    MPI_Count first;
    MPI_Count count;
  };

  struct Role {
    Slice slice;
    /// The last rank whose contribution is in this one's result, or -1 if it gets none.
    int last_contributor;
  };

  void plan(std::uint64_t number) override;
  void collect(MPI_Count round);
  void reduce(MPI_Count round);
  void return_results(MPI_Count round);

  [[nodiscard]] Role role_of(int rank, MPI_Count next_element) const;
  [[nodiscard]] Slice slice_of(int rank) const { return roles_[rank].slice; }
  /// What a round takes of it.
  [[nodiscard]] Slice slice_of(int rank, MPI_Count round) const;
  [[nodiscard]] int last_contributor(int rank) const { return roles_[rank].last_contributor; }
  [[nodiscard]] bool collects(int collector, int contributor) const;
  /// Where this rank has a contribution, and then the reduction of those up to it.
  [[nodiscard]] Elements operand(int contributor, MPI_Count round) const;
  [[nodiscard]] Elements input(Slice slice) const { return input_.part(slice.first, slice.count); }
  [[nodiscard]] Elements output(Slice slice) const;

  Arithmetic label_;
  Elements input_;
  std::vector<Role> roles_;  ///< By rank.
  bool is_direct_;
  MPI_Count round_count_;  ///< Elements of each slice.
  MPI_Count rounds_ = 0;
  Mirror scratch_;
  Elements first_scratch_{};
  MPI_Count scratch_stride_ = 0;
};

}  // namespace riser::mpi
