// Copies of buffers on cards, for MPI and for host ranks.
#pragma once

#include <memory>
#include <span>

#include "api/mpi/exchange.hpp"

namespace riser::mpi {

/// An operation may assign whole elements, and so touch all of their extents.
Elements with_padding(Elements elements);

/// Host memory that can hold elements in the same layout as theirs.
class Mirror {
 public:
  Mirror() = default;
  /// None of the runs is empty.
  explicit Mirror(std::span<const Elements> runs);

  /// From an address among the runs to its place here.
  [[nodiscard]] MPI_Count shift() const { return shift_; }

 private:
  std::unique_ptr<std::byte[]> memory_;
  MPI_Count shift_ = 0;
};

/// Moves the operands that are on cards to host memory, and leaves others alone.
class HostStaging {
 public:
  explicit HostStaging(Exchange& exchange) : exchange_(exchange) {
    if (exchange.is_on_card()) mirror_operands();
  }

  /// Copies what the call reads from the cards.
  void fetch() const;
  /// Copies what the call wrote to the card, and none of the gaps between.
  void deliver() const;

 private:
  void mirror_operands();

  Exchange& exchange_;
  Mirror send_;
  Mirror receive_;
};

}  // namespace riser::mpi
