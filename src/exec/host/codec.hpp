// A step's pass under a codec, on the CPU. It goes a tile at a time, so that what lies between
// decoding, reducing and coding stays in L1.
#pragma once

#include <cstdint>

#include "exec/coded_chunk.hpp"
#include "exec/host/reduce.hpp"

namespace riser {

/// The loops for one codec and type, as built for one instruction set. Each takes up to a tile of
/// units, in whole blocks. A unit's values are neighbours, and a body is one run of bytes.
struct CodecLoops {
  /// It appends to `records`, which has `record_count` so far.
  void (*pack)(const std::byte* plain, std::uint32_t units, TileHeader& header, std::byte* bodies,
               std::byte* records, std::uint32_t& record_count);
  /// `records` are the tile's own.
  void (*unpack)(const TileHeader& header, const std::byte* bodies, const std::byte* records,
                 std::uint32_t units, std::byte* plain);

  void (*quantise)(const float* sums, std::uint32_t units, std::byte* scales, std::byte* bodies);
  // These two start from zero unless they are to `add`.
  void (*dequantise)(const std::byte* scales, const std::byte* bodies, std::uint32_t units,
                     bool add, float* sums);
  void (*widen)(const std::byte* plain, std::uint32_t units, float weight, bool add, float* sums);
  void (*narrow)(const float* sums, std::uint32_t units, std::byte* plain);
};

struct CodedTransfer {
  const Transfer& transfer;
  const BoundStep& step;
  const Reduction& reduction;
  std::uint32_t coded_targets;  ///< By the transfer's order of targets, which is not the step's.
  Codec codec;
  CodedChunk chunk{codec, reduction.type, transfer.bytes};
};

/// Moves all but the chunk's rest, and gives the size of the coded chunk that it wrote.
std::uint32_t move_coded(const CodedTransfer& coded, const SimdTarget& target);

}  // namespace riser
