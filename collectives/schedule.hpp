// How a message is cut into chunks. The verifier and both executors share it. Usable in kernels.
#pragma once

#include <cstdint>

#include "base/vocabulary.hpp"

namespace riser {

/// Chunks start on a cache line of any card, and so hold whole elements.
inline constexpr std::uint32_t kChunkAlignment = 256;

/// A range of one block. An empty chunk is skipped by its writer and its readers alike.
struct Chunk {
  std::uint64_t offset;
  std::uint32_t bytes;
};

/// Channels run a plan side by side, each on its own chunks and its own queues.
struct Schedule {
  std::uint64_t block_bytes;
  std::uint64_t rounds;
  std::uint32_t chunk_bytes;
  std::uint16_t channels;
  std::uint16_t parts;

  [[nodiscard]] constexpr Chunk chunk(std::uint32_t channel, std::uint64_t iteration,
                                      std::uint32_t part, std::uint32_t lag) const {
    // Before the step's first round this wraps to a huge number.
    const std::uint64_t round = iteration - lag;
    if (round >= rounds) return {0, 0};
    const std::uint64_t offset = ((round * channels + channel) * parts + part) * chunk_bytes;
    if (offset >= block_bytes) return {0, 0};
    const std::uint64_t rest = block_bytes - offset;
    return {offset, rest < chunk_bytes ? static_cast<std::uint32_t>(rest) : chunk_bytes};
  }
};

struct ChunkLimits {
  std::uint32_t max_channels;
  std::uint32_t max_chunk_bytes;
  /// A channel is added only if every chunk stays about this large. At most `max_chunk_bytes`.
  std::uint32_t channel_chunk_bytes;
};

/// Cuts a block that is not empty into equal chunks, so that no rank or channel gets a long tail.
constexpr Schedule make_schedule(std::uint64_t block_bytes, std::uint32_t parts,
                                 const ChunkLimits& limits) {
  // Small calls would spend much of their time in the divisions below.
  if (parts == 1 && block_bytes <= limits.channel_chunk_bytes) {
    return {block_bytes, 1, static_cast<std::uint32_t>(round_up(block_bytes, kChunkAlignment)), 1,
            1};
  }
  const std::uint64_t part_bytes = divide_up(block_bytes, parts);
  const std::uint64_t wanted = divide_up(part_bytes, limits.channel_chunk_bytes);
  const std::uint64_t most_channels = wanted < limits.max_channels ? wanted : limits.max_channels;
  // Each chunk costs fences, so there are no more than the slots or the channels call for.
  const std::uint64_t fewest = divide_up(part_bytes, limits.max_chunk_bytes);
  const std::uint64_t chunks = fewest > most_channels ? fewest : most_channels;
  const std::uint64_t rounds = divide_up(chunks, most_channels);
  const std::uint64_t channels = divide_up(chunks, rounds);
  const std::uint64_t chunk = round_up(divide_up(part_bytes, chunks), kChunkAlignment);
  return {block_bytes, rounds, static_cast<std::uint32_t>(chunk),
          static_cast<std::uint16_t>(channels), static_cast<std::uint16_t>(parts)};
}

}  // namespace riser
