// The host's inner loops.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "base/names.hpp"
#include "exec/job.hpp"

namespace riser {

/// One step's work on one chunk. A target may be the same memory as a source.
struct Transfer {
  Operands operands;
  std::uint32_t bytes;
  std::uint32_t source_count;
  std::uint32_t target_count;
  std::uint32_t input_source;
  bool finishes;
  /// Write the last target past the caches. The caller runs finish_streaming() afterwards.
  bool streams_last_target;
  /// As many bytes that a later step will read, to be fetched into the cache meanwhile. Or null.
  const std::byte* upcoming = nullptr;
};

using ReduceLoop = void (*)(const Transfer&, const Reduction&);

struct CodecLoops;

/// The loops as built for one instruction set.
struct SimdTarget {
  std::string_view name;
  ReduceLoop (*loop_for)(DataType type, ReduceOp op);
  CodecLoops (*codec_loops_for)(Codec codec, DataType type);
};

/// From about 2 KiB, glibc copies with `rep movsb`. On Zen 3, that takes 17 times as long if the
/// target lies up to 31 bytes further into its page than the source, as malloc's large blocks do.
inline bool is_slow_for_memcpy(const std::byte* target, const std::byte* source,
                               std::uint32_t bytes) {
  const std::uintptr_t shift =
      (reinterpret_cast<std::uintptr_t>(target) - reinterpret_cast<std::uintptr_t>(source)) % 4096;
  return bytes >= 2048 && shift != 0 && shift < 32;
}

/// One target's loops, looked up beforehand.
class ReduceLoops {
 public:
  explicit ReduceLoops(const SimdTarget& target) {
    for (const DataType type : all_values<DataType>()) {
      for (std::size_t op = 0; op < kOps; ++op)
        loops_[static_cast<std::size_t>(type)][op] =
            target.loop_for(type, static_cast<ReduceOp>(op));
    }
  }

  [[nodiscard]] ReduceLoop of(DataType type, ReduceOp op) const {
    return loops_[static_cast<std::size_t>(type)][static_cast<std::size_t>(op)];
  }

  /// The two do not overlap. If it streams, the caller runs finish_streaming() afterwards.
  void copy(std::byte* target, const std::byte* source, std::uint32_t bytes,
            bool streams = false) const {
    if (!streams && !is_slow_for_memcpy(target, source, bytes))
      return void(std::memcpy(target, source, bytes));
    of(DataType::uint8, ReduceOp::sum)({.operands = {{source}, {target}},
                                        .bytes = bytes,
                                        .source_count = 1,
                                        .target_count = 1,
                                        .input_source = 0,
                                        .finishes = false,
                                        .streams_last_target = streams},
                                       {});
  }

 private:
  static constexpr std::size_t kOps = static_cast<std::size_t>(kPreMulSum) + 1;
  std::array<std::array<ReduceLoop, kOps>, kValueCount<DataType>> loops_{};
};

/// The instruction sets that this CPU has, best first. The last one runs anywhere.
std::span<const SimdTarget> simd_targets();

/// Orders streamed stores, which ordinary fences do not, before later ones.
void finish_streaming();

}  // namespace riser
