#pragma once

#include <mpi.h>

#include <vector>

namespace riser::mpi {

/// How a datatype was constructed.
class TypeContents {
 public:
  explicit TypeContents(MPI_Datatype type);
  TypeContents(const TypeContents&) = delete;
  TypeContents& operator=(const TypeContents&) = delete;
  ~TypeContents();

  [[nodiscard]] int combiner() const { return combiner_; }
  /// The types that it was made from, which last as long as this. None for a predefined one.
  [[nodiscard]] const std::vector<MPI_Datatype>& parts() const { return parts_; }
  /// For a struct.
  [[nodiscard]] MPI_Count block_length(std::size_t part) const {
    return large_counts_.empty() ? integers_[1 + part] : large_counts_[1 + part];
  }

 private:
  int combiner_ = MPI_COMBINER_NAMED;
  std::vector<int> integers_;
  std::vector<MPI_Count> large_counts_;
  std::vector<MPI_Datatype> parts_;
};

}  // namespace riser::mpi
