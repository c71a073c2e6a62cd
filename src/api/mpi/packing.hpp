// Elements of any datatype as the plain bytes that Riser moves.
#pragma once

#include "api/mpi/exchange.hpp"

namespace riser::mpi {

void pack(const Elements& elements, std::byte* bytes);
void unpack(const std::byte* bytes, const Elements& elements);
/// Both have one size in bytes. It writes no gap.
void copy(const Elements& source, const Elements& target);

inline Elements plain_bytes(const std::byte* bytes, MPI_Count count) {
  return {displaced(bytes, 0), count, MPI_BYTE, {.size = 1, .extent = 1, .reach = 1}};
}

}  // namespace riser::mpi
