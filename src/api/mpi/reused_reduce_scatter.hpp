#pragma once

#include "api/mpi/reused_call.hpp"

namespace riser::mpi {

/// Stands in for the LocalReduction of an uneven reduce-scatter, if that has one round and its
/// elements are predefined and dense.
class ReusedReduceScatter final : public ReusedCall {
 public:
  /// For the operations that have this label.
  ReusedReduceScatter(const Arithmetic& label, const Membership& membership,
                      std::uint64_t chunk_bytes);

 private:
  bool take_blocks(const Arguments& arguments) override;
  void finish() override;
  void hold_handles(HeldHandles& held) const override { held.add_op(op_); }

  /// Says whether they are valid, uneven and small.
  bool find_shares(const Numbers& counts);
  [[nodiscard]] std::uint64_t share_bytes(int rank) const {
    return offsets_[rank + 1] - offsets_[rank];
  }
  /// Of that rank, to this one's share.
  std::byte* contribution(int rank) { return scratch() + rank * share_bytes(rank_); }

  int ranks_;
  BlockType type_;
  std::vector<std::uint64_t> offsets_;  ///< Of each share in bytes, and of their end.
  MPI_Op op_ = MPI_OP_NULL;
  std::byte* output_ = nullptr;
  int count_ = 0;  ///< Of this rank's share.
};

}  // namespace riser::mpi
