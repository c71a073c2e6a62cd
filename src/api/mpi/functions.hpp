// MPI's collectives: the one table from which the entry points, their handling and the report
// follow.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/vocabulary.hpp"
#include "collectives/shape.hpp"

/// Each row has the blocking and the nonblocking name, the collective of Riser's that has the same
/// blocks, a Pattern, and the kinds of parameters: for the send buffer, for the receive buffer, and
/// after those. collective_entry_points.cpp spells the kinds out.
#define RISER_MPI_FUNCTIONS(X)                                                               \
  X(Allreduce, Iallreduce, all_reduce, even, BARE, EVEN, OP)                                 \
  X(Reduce, Ireduce, reduce, even, BARE, EVEN, OP_ROOT)                                      \
  X(Reduce_scatter_block, Ireduce_scatter_block, reduce_scatter, even, BARE, EVEN, OP)       \
  X(Reduce_scatter, Ireduce_scatter, reduce_scatter, uneven, BARE, COUNTS, OP)               \
  X(Scan, Iscan, all_reduce, inclusive_scan, BARE, EVEN, OP)                                 \
  X(Exscan, Iexscan, all_reduce, exclusive_scan, BARE, EVEN, OP)                             \
  X(Barrier, Ibarrier, all_reduce, barrier, NONE, NONE, NONE)                                \
  X(Bcast, Ibcast, broadcast, even, NONE, EVEN, ROOT)                                        \
  X(Gather, Igather, gather, even, EVEN, EVEN, ROOT)                                         \
  X(Gatherv, Igatherv, gather, uneven, EVEN, OFFSETS, ROOT)                                  \
  X(Scatter, Iscatter, scatter, even, EVEN, EVEN, ROOT)                                      \
  X(Scatterv, Iscatterv, scatter, uneven, OFFSETS, EVEN, ROOT)                               \
  X(Allgather, Iallgather, all_gather, even, EVEN, EVEN, NONE)                               \
  X(Allgatherv, Iallgatherv, all_gather, uneven, EVEN, OFFSETS, NONE)                        \
  X(Alltoall, Ialltoall, all_to_all, even, EVEN, EVEN, NONE)                                 \
  X(Alltoallv, Ialltoallv, all_to_all, uneven, OFFSETS, OFFSETS, NONE)                       \
  X(Alltoallw, Ialltoallw, all_to_all, uneven, TYPES, TYPES, NONE)                           \
  X(Neighbor_allgather, Ineighbor_allgather, all_gather, neighbours, EVEN, EVEN, NONE)       \
  X(Neighbor_allgatherv, Ineighbor_allgatherv, all_gather, neighbours, EVEN, OFFSETS, NONE)  \
  X(Neighbor_alltoall, Ineighbor_alltoall, all_to_all, neighbours, EVEN, EVEN, NONE)         \
  X(Neighbor_alltoallv, Ineighbor_alltoallv, all_to_all, neighbours, OFFSETS, OFFSETS, NONE) \
  X(Neighbor_alltoallw, Ineighbor_alltoallw, all_to_all, neighbours, WIDE_TYPES, WIDE_TYPES, NONE)

namespace riser::mpi {

enum class Pattern : std::uint8_t {
  even,  ///< All blocks have one size.
  uneven,
  inclusive_scan,
  exclusive_scan,
  barrier,
  neighbours,
};

enum class Form : std::uint8_t { blocking, nonblocking, persistent };
inline constexpr std::size_t kForms = 3;

// NOLINTBEGIN(readability-identifier-naming): these are MPI's names.
#define RISER_MPI_ENUMERATOR(name, ...) name,
enum class Function : std::uint8_t { RISER_MPI_FUNCTIONS(RISER_MPI_ENUMERATOR) };
#undef RISER_MPI_ENUMERATOR
// NOLINTEND(readability-identifier-naming)

struct Traits {
  std::array<std::string_view, kForms> names;
  Collective collective;
  Shape shape;
  Pattern pattern;

  [[nodiscard]] constexpr bool scans() const {
    return pattern == Pattern::inclusive_scan || pattern == Pattern::exclusive_scan;
  }
};

#define RISER_MPI_TRAITS(name, nonblocking, collective, pattern, ...) \
  Traits{{"MPI_" #name, "MPI_" #nonblocking, "MPI_" #name "_init"},   \
         Collective::collective,                                      \
         shape_of(Collective::collective),                            \
         Pattern::pattern},
inline constexpr std::array kFunctions{RISER_MPI_FUNCTIONS(RISER_MPI_TRAITS)};
#undef RISER_MPI_TRAITS

constexpr const Traits& traits_of(Function function) {
  return kFunctions[static_cast<std::size_t>(function)];
}

constexpr std::string_view name_of(Function function, Form form) {
  return traits_of(function).names[static_cast<std::size_t>(form)];
}

}  // namespace riser::mpi
