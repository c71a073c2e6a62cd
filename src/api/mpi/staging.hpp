// Copies of operands, for memory that MPI or Riser cannot take as it is.
#pragma once

#include <memory>

#include "api/mpi/exchange.hpp"

namespace riser::mpi {

/// Moves an operand that is on a card to host memory with the same layout, and leaves others alone.
class HostStaging {
 public:
  explicit HostStaging(Operand& operand) : operand_(operand) {
    if (operand.card) fetch();
  }

  /// Copies what the call wrote to the card, and none of the gaps between.
  void deliver(MPI_Comm comm) const {
    if (memory_) store(comm);
  }

 private:
  void fetch();
  void store(MPI_Comm comm) const;

  Operand& operand_;
  const void* original_ = nullptr;
  std::unique_ptr<std::byte[]> memory_;
};

/// Blocks of a host operand as plain bytes: its own if it is dense, and else a packed copy.
/// A block that needs packing has at most INT_MAX bytes.
class PackedBlocks {
 public:
  PackedBlocks(const Operand& operand, int first, int count)
      : operand_(operand), first_(first), count_(count) {
    if (count != 0 && !operand.layout.dense)
      memory_ = std::make_unique_for_overwrite<std::byte[]>(count * operand.block_bytes());
  }

  [[nodiscard]] std::byte* data() const { return memory_ ? memory_.get() : operand_.block(first_); }
  void pack(MPI_Comm comm) const {
    if (memory_) convert(true, comm);
  }
  void unpack(MPI_Comm comm) const {
    if (memory_) convert(false, comm);
  }

 private:
  void convert(bool packs, MPI_Comm comm) const;

  const Operand& operand_;
  int first_;
  int count_;
  std::unique_ptr<std::byte[]> memory_;
};

}  // namespace riser::mpi
