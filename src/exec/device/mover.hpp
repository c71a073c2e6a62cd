// The kernel's inner loops: receive, reduce, store and send in one pass.
#pragma once

#include <cstdint>
#include <type_traits>

#include "exec/device/work.hpp"
#include "riser/device.hpp"
#include "transports/ccnuma/device_window.hpp"

#ifdef __HIP__
#define RISER_UNROLL _Pragma("unroll")
#define RISER_NO_UNROLL _Pragma("nounroll")
#else
#define RISER_UNROLL
#define RISER_NO_UNROLL
#endif

namespace riser::kernel {

/// The same value, but nothing derived from it is computed ahead of this point. The compiler would
/// otherwise keep dozens of addresses in registers for the whole kernel.
RISER_DEVICE std::uint32_t unhoisted(std::uint32_t value) {
#ifdef __HIP_DEVICE_COMPILE__
  asm volatile("" : "+v"(value));
#endif
  return value;
}

struct Move {
  const Operands& operands;
  const BoundStep& step;
  const Reduction& reduction;
  std::uint32_t thread;
};

/// The running results for as many elements as `Bits` holds. Only the element type is
/// compiled in: a branch on the operation is uniform, and costs nothing beside a load.
template <class T, class Bits>
class Accumulator {
 public:
  RISER_DEVICE void take(const Move& move, std::uint32_t source, Bits bits) {
    auto block = __builtin_bit_cast(Block, bits);
    const ReduceOp op = move.reduction.op;
    if (op == Scaling::op && source == move.step.input_source) {
      RISER_UNROLL
      for (T& element : block.elements) element = Scaling::scale(element, move.reduction);
    }
    Wide values[kCount];
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kCount; ++i) values[i] = Element<T>::widen(block.elements[i]);

    if (source == 0) {
      RISER_UNROLL
      for (std::uint32_t i = 0; i < kCount; ++i) sums_[i] = values[i];
    } else if (op == ReduceOp::prod) {
      combine<ReduceOp::prod>(values);
    } else if (op == ReduceOp::max) {
      combine<ReduceOp::max>(values);
    } else if (op == ReduceOp::min) {
      combine<ReduceOp::min>(values);
    } else {
      combine<ReduceOp::sum>(values);
    }
  }

  RISER_DEVICE Bits result(const Move& move) {
    if (move.reduction.op == ReduceOp::avg && move.step.finishes) {
      RISER_UNROLL
      for (Wide& sum : sums_) sum = Arithmetic<T, ReduceOp::avg>::finish(sum, move.reduction);
    }
    Block block;
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kCount; ++i) block.elements[i] = Element<T>::narrow(sums_[i]);
    return __builtin_bit_cast(Bits, block);
  }

 private:
  // NOLINTNEXTLINE(bugprone-sizeof-expression): Bits may be one element.
  static constexpr std::uint32_t kCount = sizeof(Bits) / sizeof(T);
  using Wide = typename Element<T>::Wide;
  using Scaling = Arithmetic<T, std::is_floating_point_v<Wide> ? ReduceOp::avg : kPreMulSum>;

  struct Block {
    T elements[kCount];
  };

  template <ReduceOp Op>
  RISER_DEVICE void combine(const Wide (&values)[kCount]) {
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kCount; ++i)
      sums_[i] = Arithmetic<T, Op>::combine(sums_[i], values[i]);
  }

  Wide sums_[kCount]{};
};

/// Each thread keeps `Batch` accesses in flight together. It does a range that is a multiple of the
/// workgroup's reach, or of one access for a Batch of one.
template <class T, class Access, std::uint32_t Batch>
RISER_DEVICE void move_range(const Move& move, std::uint32_t begin, std::uint32_t end) {
  // Neighbouring threads touch neighbouring bytes, so that a wave's access coalesces.
  constexpr std::size_t kStride = kGroupThreads * sizeof(Access);
  for (std::uint32_t at = begin + unhoisted(move.thread) * sizeof(Access); at < end;
       at += kStride * Batch) {
    Accumulator<T, Access> sums[Batch];
    Access data[Batch];
    std::uint32_t source = 0;
    RISER_NO_UNROLL
    do {
      const std::byte* from = move.operands.sources[source] + at;
      RISER_UNROLL
      for (std::uint32_t i = 0; i < Batch; ++i) data[i] = device::load<Access>(from + i * kStride);
      RISER_UNROLL
      for (std::uint32_t i = 0; i < Batch; ++i) sums[i].take(move, source, data[i]);
    } while (++source < move.step.source_count);
    RISER_UNROLL
    for (std::uint32_t i = 0; i < Batch; ++i) data[i] = sums[i].result(move);
    RISER_NO_UNROLL
    for (std::uint32_t target = 0; target < move.step.target_count; ++target) {
      std::byte* to = move.operands.targets[target] + at;
      RISER_UNROLL
      for (std::uint32_t i = 0; i < Batch; ++i) ccnuma::put(to + i * kStride, data[i]);
    }
  }
}

/// Full batches of 16-byte accesses, then single ones, then the last few elements one by one.
RISER_DEVICE void move_chunk(const Move& move, std::uint32_t bytes) {
  const bool copies = move.step.only_copies(move.reduction);
  const std::uint32_t packs_end = bytes - bytes % sizeof(device::Pack);
  visit_type(copies ? DataType::uint32 : move.reduction.type, [&]<class T>(T) RISER_INLINE {
    // Each element takes a register, so bytes come in smaller batches.
    constexpr std::uint32_t kBatch = sizeof(T) == 1 ? 2 : 4;
    const std::uint32_t batches_end =
        bytes - bytes % (kBatch * kGroupThreads * sizeof(device::Pack));
    move_range<T, device::Pack, kBatch>(move, 0, batches_end);
    move_range<T, device::Pack, 1>(move, batches_end, packs_end);
  });
  visit_type(copies ? DataType::uint8 : move.reduction.type,
             [&]<class T>(T) RISER_INLINE { move_range<T, T, 1>(move, packs_end, bytes); });
}

/// All ones are a NaN in every floating-point type, and so cannot pass for a result.
RISER_DEVICE void spoil_chunk(std::byte* first, std::uint32_t bytes, std::uint32_t thread) {
  constexpr std::uint32_t kPackBytes = sizeof(device::Pack);
  const std::uint32_t packs_end = bytes - bytes % kPackBytes;
  for (std::uint32_t at = thread * kPackBytes; at < packs_end; at += kGroupThreads * kPackBytes) {
    device::store(first + at, ~device::Pack{});
  }
  if (packs_end + thread < bytes) device::store(first + packs_end + thread, std::uint8_t{0xff});
}

}  // namespace riser::kernel
