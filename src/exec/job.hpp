// What an executor runs: plans bound to queue ends, and a call cut to size. Usable in kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "exec/arithmetic.hpp"
#include "plan/schedule.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser {

/// The most sources of a step, and the most targets.
inline constexpr std::uint32_t kMaxOperands = 8;

/// In place of a queue end's index: the caller's buffer.
inline constexpr std::uint32_t kBufferOperand = 0xff;

/// A Step that names queue ends by index. They are packed a byte each, so that a kernel thread
/// finds its own with a shift, where an array would go to scratch memory.
struct alignas(8) BoundStep {
  std::uint64_t sources;
  std::uint64_t targets;
  std::uint16_t output_block;
  std::uint16_t part;
  std::uint16_t lag;
  std::uint8_t source_count;
  std::uint8_t target_count;
  std::uint8_t input_source;  ///< Which source is the input, or kMaxOperands.
  bool finishes;

  [[nodiscard]] constexpr std::uint32_t source(std::uint32_t i) const {
    return sources >> 8 * i & 0xff;
  }
  [[nodiscard]] constexpr std::uint32_t target(std::uint32_t i) const {
    return targets >> 8 * i & 0xff;
  }

  /// Whether the bytes pass through unchanged.
  [[nodiscard]] constexpr bool only_copies(ReduceOp op) const {
    return source_count == 1 && (op != ReduceOp::avg || (input_source != 0 && !finishes));
  }
};

/// The addresses of one step's chunk.
struct Operands {
  const std::byte* sources[kMaxOperands];
  std::byte* targets[kMaxOperands];
};

struct Job {
  const std::byte* input;
  std::byte* output;
  Schedule schedule;
  Reduction reduction;
  ccnuma::Tag signature;  ///< Without the call's number, which the executor adds as it runs.
  std::uint32_t first_step;
  std::uint16_t step_count;
  std::uint16_t max_lag;

  [[nodiscard]] constexpr std::uint64_t iterations() const { return schedule.rounds + max_lag; }

  [[nodiscard]] constexpr std::byte* output_at(const BoundStep& step, const Chunk& chunk) const {
    return output + step.output_block * schedule.block_bytes + chunk.offset;
  }

  /// What every message of the job carries.
  [[nodiscard]] constexpr ccnuma::Tag tag(std::uint32_t call_number) const {
    return {signature.first, signature.second | std::uint64_t{call_number} << 32};
  }
};

}  // namespace riser
