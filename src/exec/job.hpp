// What an executor runs: plans bound to queue ends, and a call cut to size. Usable in kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "collectives/schedule.hpp"
#include "collectives/signature.hpp"
#include "exec/arithmetic.hpp"
#include "status/journal.hpp"

namespace riser {

/// The most sources of a step, and the most targets.
inline constexpr std::uint32_t kMaxOperands = 8;

// An operand is a queue end's index, or else one of these.
/// The caller's input as a source, and its output as a target.
inline constexpr std::uint32_t kBufferOperand = 0xffff;
inline constexpr std::uint32_t kBiasOperand = 0xfffe;
/// The first of the chunks in the channel's own memory.
inline constexpr std::uint32_t kScratchOperand = 0xfff0;
inline constexpr std::uint32_t kScratchOperands = kMaxOperands / 2;

constexpr bool is_queue(std::uint32_t operand) { return operand < kScratchOperand; }
constexpr bool is_scratch(std::uint32_t operand) {
  return operand - kScratchOperand < kScratchOperands;
}

/// Packed, so that a kernel thread finds its own with a shift, where an array would go to scratch
/// memory.
struct OperandList {
  std::uint64_t low, high;

  constexpr std::uint32_t operator[](std::uint32_t i) const {
    return (i < 4 ? +low : +high) >> 16 * (i % 4) & 0xffff;
  }
  constexpr void set_once(std::uint32_t i, std::uint32_t operand) {
    (i < 4 ? low : high) |= std::uint64_t{operand} << 16 * (i % 4);
  }
};

/// A Step that names queue ends by index.
struct alignas(8) BoundStep {
  OperandList sources;
  OperandList targets;
  std::uint8_t input_block;
  std::uint8_t output_block;
  std::uint16_t part;
  std::uint16_t lag;
  std::uint8_t source_count;
  std::uint8_t target_count;
  std::uint8_t input_source;  ///< Which source is the input, or kMaxOperands.
  bool finishes;
  bool writes_output;
  /// How many steps from this one on may share their waits and fences. Each only passes one source
  /// to one target, and they differ only in those, their blocks and their part.
  std::uint8_t batch;
  /// A bit for each source that is a rank's input as it was given, if the plan tells.
  std::uint8_t inputs;
  std::uint8_t network_targets;  ///< A bit for each target that is a queue between nodes.
  /// A bit for each operand that holds a coded chunk, in a job that has a codec.
  std::uint8_t coded_sources;
  std::uint8_t coded_targets;

  /// Whether the bytes pass through unchanged.
  [[nodiscard]] constexpr bool only_copies(const Reduction& reduction) const {
    return source_count == 1 && (!reduction.rescales() || (input_source != 0 && !finishes));
  }
  [[nodiscard]] constexpr bool has_plain_targets() const {
    return coded_targets != (1U << target_count) - 1;
  }
  /// Under a lossy codec, coding the values again would change them.
  [[nodiscard]] constexpr bool forwards_codes() const {
    return source_count == 1 && coded_sources != 0 && coded_targets != 0;
  }
};

static_assert(kMaxRanks <= 256, "a block has 8 bits");

/// The addresses of one step's chunk.
struct Operands {
  const std::byte* sources[kMaxOperands];
  std::byte* targets[kMaxOperands];
};

/// What the farthest of a job's queues is.
enum class Reach : std::uint8_t {
  node,
  network,
  new_peers,  ///< A network queue that gets its buffer on first use.
};

struct Job {
  const std::byte* input;
  std::byte* output;
  const std::byte* bias;
  const std::byte* factor;  ///< Read as the job runs, in place of the reduction's own. May be null.
  Schedule schedule;
  Reduction reduction;
  ccnuma::Tag signature;  ///< Without the call's number, which the executor adds as it runs.
  std::uint32_t first_step;
  std::uint16_t step_count;
  std::uint16_t max_lag;
  OpSequence sequence;
  Protocol protocol;
  Reach reach;
  Codec codec;

  [[nodiscard]] constexpr bool codes(const BoundStep& step) const {
    return codec != Codec::none && (step.coded_sources | step.coded_targets) != 0;
  }
  [[nodiscard]] constexpr std::uint64_t iterations() const { return schedule.rounds + max_lag; }

  [[nodiscard]] constexpr const std::byte* input_at(const BoundStep& step,
                                                    const Chunk& chunk) const {
    return input + step.input_block * schedule.block_bytes + chunk.offset;
  }
  [[nodiscard]] constexpr std::byte* output_at(const BoundStep& step, const Chunk& chunk) const {
    return output + step.output_block * schedule.block_bytes + chunk.offset;
  }
  [[nodiscard]] constexpr std::byte* scratch_at(std::uint32_t operand, std::byte* scratch) const {
    const std::uint32_t offset = (operand - kScratchOperand) * schedule.chunk_bytes;
    return scratch + offset;
  }

  /// For a source that is no queue.
  [[nodiscard]] constexpr const std::byte* source_at(std::uint32_t operand, const BoundStep& step,
                                                     const Chunk& chunk, std::byte* scratch) const {
    if (is_scratch(operand)) return scratch_at(operand, scratch);
    if (operand == kBiasOperand) return bias + chunk.offset;
    return input_at(step, chunk);
  }

  /// For a target that is no queue.
  [[nodiscard]] constexpr std::byte* target_at(std::uint32_t operand, const BoundStep& step,
                                               const Chunk& chunk, std::byte* scratch) const {
    if (is_scratch(operand)) return scratch_at(operand, scratch);
    return output_at(step, chunk);
  }
};

}  // namespace riser
