// What the host hands a small kernel. Usable in kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "exec/device/work.hpp"

namespace riser {

/// The plans that have kernels of their own. In each hop of a round, a rank writes to its peers and
/// then reads from them all.
enum class SmallShape : std::uint8_t {
  one_shot,    ///< It publishes its input, and sums.
  two_shot,    ///< It scatters parts and sums its own, and then publishes that and gathers.
  all_gather,  ///< It publishes its input, and gathers.
};

/// Every wave has a thread for each queue end: eight for those that a hop writes, and then eight
/// for those that it reads. The second half of a wide wave repeats the first.
constexpr std::uint32_t first_writer_of(std::uint32_t hop) { return hop * kControlThreads; }
constexpr std::uint32_t first_reader_of(std::uint32_t hop) {
  return hop * kControlThreads + kMaxOperands;
}
/// There are at most seven peers, so the last thread is free to handle the call counter.
inline constexpr std::uint32_t kCounterThread = kNarrowWaveThreads - 1;

/// The movers come first, and then the control threads, in a wave of their own. A chunk is a whole
/// number of narrow waves.
constexpr std::uint32_t first_control_thread(std::uint32_t chunk_units,
                                             std::uint32_t wave_threads) {
  return chunk_units + (chunk_units & (wave_threads - kNarrowWaveThreads));
}

/// A small kernel takes only blocks whose size is a multiple of this.
constexpr std::uint32_t granule_of(SmallShape shape) {
  return shape == SmallShape::two_shot ? 8 : 4;
}

struct SmallCounts {
  std::uint32_t own : 4;  ///< This rank's place among the sources of a sum, and its piece.
  std::uint32_t peers : 4;
  std::uint32_t copies : 4;  ///< Of the queue that it publishes to.
  std::uint32_t channels : 8;
  /// A bit for each source after which a sum is rounded. If those are sums of groups, one more bit
  /// follows, for their total.
  std::uint32_t roundings : 12;
};

/// A piece is a part of a round for `two_shot`, and a block of the output for `all_gather`.
struct SmallArguments {
  const std::byte* input;
  std::byte* output;
  EndpointRow* rows;  ///< The collectives' row, which the queue ends' rows follow.
  std::uint64_t* broken;
  std::uint32_t block_bytes;
  std::uint32_t chunk_units;
  std::uint32_t channel_stride;    ///< Between the chunks of one part: of neighbouring channels,
  std::uint32_t round_stride;      ///< and of one channel's rounds.
  float weight;                    ///< Of every input of a sum.
  std::uint32_t scattered_pieces;  ///< Four bits for each thread.
  std::uint32_t gathered_pieces;
  SmallCounts counts;
  Journal* journal;
  std::uint64_t timeout_ticks;
  ccnuma::Tag signature;
};

struct SmallCall {
  static constexpr std::uint8_t kNoRow = 0xff;

  SmallArguments arguments;
  std::uint8_t row_of_thread[kNarrowWaveThreads];
};

static_assert(sizeof(SmallCall) <= 128, "each line of arguments is a read across the bus");

}  // namespace riser
