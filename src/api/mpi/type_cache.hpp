// Asking MPI about a derived datatype takes longer than all the rest of a small call.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "api/mpi/library.hpp"

namespace riser::mpi {

/// Rises whenever MPI frees one of the program's datatypes. While it stays the same, so does what
/// any datatype's handle means.
inline std::atomic<std::uint64_t> types_freed{0};

/// The first of 2^`bits` places for a type.
inline std::size_t place_of(MPI_Datatype type, int bits) {
  return std::hash<MPI_Datatype>()(type) * kGoldenRatio >> (64 - bits);
}

/// One fact about each of the types that a thread has used lately.
template <class Fact>
class TypeCache {
 public:
  /// `ask()` gives the fact, or nothing for a type that MPI does not accept yet.
  std::optional<Fact> find(MPI_Datatype type, const auto& ask) {
    const std::uint64_t freed = types_freed;
    Entry& entry = entries_[place_of(type, kBits)];
    if (!entry.fact || entry.type != type || entry.freed != freed) entry = {type, freed, ask()};
    return entry.fact;
  }

 private:
  static constexpr int kBits = 6;

  struct Entry {
    MPI_Datatype type{};
    std::uint64_t freed = 0;
    std::optional<Fact> fact;
  };

  std::array<Entry, 1 << kBits> entries_{};
};

}  // namespace riser::mpi
