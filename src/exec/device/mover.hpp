// The kernel's inner loops: receive, reduce, store and send in one pass.
#pragma once

#include <cstdint>
#include <type_traits>

#include "exec/device/accumulators.hpp"
#include "exec/device/work.hpp"
#include "transports/ccnuma/device_window.hpp"

namespace riser::kernel {

using device::detail::wave_threads;

/// Neighbouring threads touch neighbouring bytes, so that a wave's access coalesces. Its next
/// access follows on, so that one address serves a batch. A wide wave acts as two.
inline constexpr std::uint32_t kWaveAccessBytes = kNarrowWaveThreads * sizeof(device::Pack);

/// One thread's `Batch` accesses from `at`, which are in flight together. Unless they are `Whole`,
/// it leaves out those beyond `end`.
template <class Reducer, class Access, std::uint32_t Batch, bool Whole = false>
RISER_DEVICE void move_batch(const Move& move, std::uint32_t at, std::uint32_t end) {
  const auto within = [&](std::uint32_t i) RISER_INLINE {
    return Whole || i == 0 || end - at > i * kWaveAccessBytes;
  };
  using Results = typename Reducer::template Of<Access>;
  const bool copies = std::is_same_v<Results, Copy<Access>>;
  Results sums[Batch];
  Access data[Batch]{};
  std::uint32_t source = 0;
  RISER_NO_UNROLL
  do {
    const std::byte* from = move.operands.sources[move.first + source] + at;
    unrolled<Batch>([&](std::size_t i) RISER_INLINE {
      if (within(i)) data[i] = device::load<Access>(from + i * kWaveAccessBytes);
    });
    unrolled<Batch>([&](std::uint32_t i) RISER_INLINE { sums[i].take(move, source, data[i]); });
  } while (!copies && ++source < move.step.source_count);
  unrolled<Batch>([&](std::uint32_t i) RISER_INLINE { data[i] = sums[i].result(move); });
  std::uint32_t target = 0;
  RISER_NO_UNROLL
  do {
    std::byte* to = move.operands.targets[move.first + target] + at;
    unrolled<Batch>([&](std::size_t i) RISER_INLINE {
      if (within(i)) ccnuma::put(to + i * kWaveAccessBytes, data[i]);
    });
  } while (++target < move.step.target_count);
}

template <class Reducer>
RISER_DEVICE void move_packs(const Move& move, std::uint32_t end) {
  using T = typename Reducer::Element;
  // The sums of 8-bit floats take four times their room, so those come in smaller batches.
  constexpr std::uint32_t kBatch = sizeof(typename Element<T>::Wide) == 4 * sizeof(T) ? 3 : 4;
  const std::uint32_t pass_bytes = kBatch * group_threads(wave_threads()) * sizeof(device::Pack);
  const std::uint32_t thread = unhoisted(move.thread);
  std::uint32_t at = thread / kNarrowWaveThreads * kBatch * kWaveAccessBytes +
                     thread % kNarrowWaveThreads * sizeof(device::Pack);
  if constexpr (Reducer::is_hot) {
    RISER_NO_UNROLL
    for (std::uint32_t passes = end / pass_bytes; passes != 0; --passes, at += pass_bytes) {
      RISER_MARK(whole_begin);
      move_batch<Reducer, device::Pack, kBatch, true>(move, at, end);
      RISER_MARK(bulk_end);
    }
  }
  RISER_NO_UNROLL
  for (; at < end; at += pass_bytes) {
    RISER_MARK(bulk_begin);
    move_batch<Reducer, device::Pack, kBatch>(move, at, end);
    RISER_MARK(bulk_end);
  }
}

/// The last few elements, a thread each, and then batches of 16-byte accesses. In this order, the
/// batches need not keep the thread's index.
RISER_DEVICE void move_chunk(const Move& move, std::uint32_t bytes) {
  const std::uint32_t packs_end = bytes - bytes % sizeof(device::Pack);
  visit_reducer(move, [&]<class Reducer>(Reducer) RISER_INLINE {
    using T = typename Reducer::Element;
    const std::uint32_t at = packs_end + unhoisted(move.thread) * sizeof(T);
    if (at < bytes) move_batch<Reducer, T, 1>(move, at, bytes);
    move_packs<Reducer>(move, packs_end);
  });
}

/// All ones are a NaN in every floating-point type, and so cannot pass for a result.
RISER_DEVICE void poison_chunk(std::byte* first, std::uint32_t bytes, std::uint32_t thread) {
  constexpr std::uint32_t kPackBytes = sizeof(device::Pack);
  const std::uint32_t packs_end = bytes - bytes % kPackBytes;
  const std::uint32_t pass_bytes = group_threads(wave_threads()) * kPackBytes;
  for (std::uint32_t at = thread * kPackBytes; at < packs_end; at += pass_bytes)
    device::store(first + at, ~device::Pack{});
  if (packs_end + thread < bytes) device::store(first + packs_end + thread, std::uint8_t{0xff});
}

}  // namespace riser::kernel
