// Checks on a caller's arguments. Each failure names the argument as the NCCL API does.
#pragma once

#include <optional>

#include "collectives/call.hpp"

namespace riser {

void validate_membership(int rank, int ranks);
std::optional<int> validated_card(std::optional<int> card);

void validate_buffer(const void* buffer, const char* name, bool on_card);

/// What a call takes of its buffers. One that this rank ignores has no bytes, and may be anything.
struct Extents {
  std::uint64_t input_bytes;
  std::uint64_t output_bytes;
  std::int64_t in_place_shift;  ///< In place, the input starts so many bytes after the output.
};

/// A call is checked in two halves, so that one that is repeated needs only the second.
Extents validate_shape(const Call& call, int rank, int ranks);
void validate_buffers(const Call& call, const Extents& extents, bool on_card);

}  // namespace riser
