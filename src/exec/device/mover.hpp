// The kernel's inner loops: receive, reduce, store and send in one pass.
#pragma once

#include <cstdint>
#include <type_traits>

#include "exec/device/work.hpp"
#include "riser/device.hpp"
#include "transports/ccnuma/device_window.hpp"

#ifdef __HIP__
#define RISER_UNROLL _Pragma("unroll")
#else
#define RISER_UNROLL
#endif

namespace riser::kernel {

struct Move {
  const Operands& operands;
  const BoundStep& step;
  const Reduction& reduction;
  std::uint32_t thread;
};

/// The running results for `Count` elements. `Bits` is any type of their size.
template <class A, std::uint32_t Count, class Bits>
class Accumulator {
 public:
  template <bool First>
  RISER_DEVICE void take(const Move& move, std::uint32_t source, Bits bits) {
    auto block = __builtin_bit_cast(Block, bits);
    if constexpr (A::scales) {
      if (source == move.step.input_source) {
        RISER_UNROLL
        for (auto& element : block.elements) element = A::scale(element, move.reduction);
      }
    }
    RISER_UNROLL
    for (std::uint32_t i = 0; i < Count; ++i) {
      const auto value = A::widen(block.elements[i]);
      if constexpr (First) {
        sums_[i] = value;
      } else {
        sums_[i] = A::combine(sums_[i], value);
      }
    }
  }

  RISER_DEVICE Bits result(const Move& move) {
    if constexpr (A::averages) {
      if (move.step.finishes) {
        RISER_UNROLL
        for (auto& sum : sums_) sum = A::finish(sum, move.reduction);
      }
    }
    Block block;
    RISER_UNROLL
    for (std::uint32_t i = 0; i < Count; ++i) block.elements[i] = A::narrow(sums_[i]);
    return __builtin_bit_cast(Bits, block);
  }

 private:
  struct Block {
    typename A::Stored elements[Count];
  };

  typename A::Wide sums_[Count];
};

/// What one thread holds: `Batch` accesses of `Elements` each, all of them in flight together.
template <class A, std::uint32_t Elements, std::uint32_t Batch>
class Tile {
 public:
  static constexpr std::uint32_t kAccessBytes = Elements * sizeof(typename A::Stored);
  /// Neighbouring threads touch neighbouring bytes, so that a wave's access coalesces.
  static constexpr std::uint32_t kStride = kGroupThreads * kAccessBytes;
  static constexpr std::uint32_t kGroupBytes = kStride * Batch;

  /// Does a range that is a multiple of kGroupBytes, or of kAccessBytes for a Batch of one.
  static RISER_DEVICE void move_range(const Move& move, std::uint32_t begin, std::uint32_t end) {
    for (std::uint32_t at = begin + move.thread * kAccessBytes; at < end; at += kGroupBytes) {
      Accumulator<A, Elements, Access> sums[Batch];
      take<true>(sums, move, 0, at);
      for (std::uint32_t source = 1; source < move.step.source_count; ++source) {
        take<false>(sums, move, source, at);
      }
      Access results[Batch];
      RISER_UNROLL
      for (std::uint32_t i = 0; i < Batch; ++i) results[i] = sums[i].result(move);
      for (std::uint32_t target = 0; target < move.step.target_count; ++target) {
        std::byte* to = move.operands.targets[target] + at;
        RISER_UNROLL
        for (std::uint32_t i = 0; i < Batch; ++i)
          ccnuma::put(to + std::size_t{i} * kStride, results[i]);
      }
    }
  }

 private:
  using Access = std::conditional_t<Elements == 1, typename A::Stored, device::Pack>;

  template <bool First>
  static RISER_DEVICE void take(Accumulator<A, Elements, Access> (&sums)[Batch], const Move& move,
                                std::uint32_t source, std::uint32_t at) {
    const std::byte* from = move.operands.sources[source] + at;
    Access loaded[Batch];
    RISER_UNROLL
    for (std::uint32_t i = 0; i < Batch; ++i)
      loaded[i] = device::load<Access>(from + std::size_t{i} * kStride);
    RISER_UNROLL
    for (std::uint32_t i = 0; i < Batch; ++i) sums[i].template take<First>(move, source, loaded[i]);
  }
};

/// Full batches of 16-byte accesses, then single ones, then the last few elements one by one.
template <class A, class Tail = A>
RISER_DEVICE void move_with(const Move& move, std::uint32_t bytes) {
  constexpr std::uint32_t kPackBytes = sizeof(device::Pack);
  constexpr std::uint32_t kElements = kPackBytes / sizeof(typename A::Stored);
  // Each element takes a register, so bytes come in smaller batches.
  using Bulk = Tile<A, kElements, kElements == kPackBytes ? 2 : 4>;
  const std::uint32_t bulk_end = bytes - bytes % Bulk::kGroupBytes;
  const std::uint32_t packs_end = bytes - bytes % kPackBytes;
  Bulk::move_range(move, 0, bulk_end);
  Tile<A, kElements, 1>::move_range(move, bulk_end, packs_end);
  Tile<Tail, 1, 1>::move_range(move, packs_end, bytes);
}

struct MoveVisitor {
  const Move& move;
  std::uint32_t bytes;

  template <class A>
  RISER_DEVICE void operator()(A /*arithmetic*/) const {
    move_with<A>(move, bytes);
  }
};

RISER_DEVICE void move_chunk(const Move& move, std::uint32_t bytes) {
  if (move.step.only_copies(move.reduction)) {
    move_with<Arithmetic<std::uint32_t, ReduceOp::sum>, Arithmetic<std::uint8_t, ReduceOp::sum>>(
        move, bytes);
  } else {
    visit_arithmetic(move.reduction.type, move.reduction.op, MoveVisitor{move, bytes});
  }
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
