// Receive, reduce, store and send in one pass. Highway includes this once for each instruction set.
#if defined(RISER_REDUCE_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef RISER_REDUCE_LOOPS
#undef RISER_REDUCE_LOOPS
#else
#define RISER_REDUCE_LOOPS
#endif

#include <algorithm>
#include <cstdint>

#include "exec/host/reduce.hpp"
#include "exec/host/simd_arithmetic.hpp"
#include "transports/ccnuma/queue_format.hpp"

HWY_BEFORE_NAMESPACE();
namespace riser::HWY_NAMESPACE {

using ccnuma::kHostLineBytes;

/// For less, the single elements at both ends would cost more than alignment gains.
inline constexpr std::size_t kLeastAlignedBytes = 8 << 10;

template <class A, class Lanes>
HWY_INLINE typename Lanes::Vector fetch(const Transfer& transfer, const Reduction& reduction,
                                        std::uint32_t source, std::size_t at) {
  const auto vector = Lanes::load(transfer.operands.sources[source] + at);
  if constexpr (A::scales) {
    if (source == transfer.input_source) return Lanes::scale(vector, reduction);
  }
  return vector;
}

/// Does whole batches of vectors from `at` up to `end`, and returns where it stopped.
template <class A, class Lanes, std::size_t Batch>
HWY_INLINE std::size_t reduce_range(const Transfer& transfer, const Reduction& reduction,
                                    std::size_t at, std::size_t end, bool streams = false,
                                    const std::byte* upcoming = nullptr) {
  constexpr std::size_t kBytes = Lanes::kBytes;
  const std::uint32_t sources = transfer.source_count;
  const std::uint32_t targets = transfer.target_count;
  const std::uint32_t cached_targets = targets - (streams ? 1 : 0);
  for (; at + Batch * kBytes <= end; at += Batch * kBytes) {
    for (std::size_t line = 0; upcoming != nullptr && line < Batch * kBytes; line += kHostLineBytes)
      __builtin_prefetch(upcoming + at + line, 0, 2);
    typename Lanes::Vector sums[Batch];
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < Batch; ++i) {
      sums[i] = fetch<A, Lanes>(transfer, reduction, 0, at + i * kBytes);
    }
    for (std::uint32_t source = 1; source < sources; ++source) {
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < Batch; ++i) {
        sums[i] =
            Lanes::combine(sums[i], fetch<A, Lanes>(transfer, reduction, source, at + i * kBytes));
      }
    }
    typename Lanes::Packed results[Batch];
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < Batch; ++i) {
      if constexpr (A::averages) {
        if (transfer.finishes) sums[i] = Lanes::finish(sums[i], reduction);
      }
      results[i] = Lanes::narrow(sums[i]);
    }
    for (std::uint32_t target = 0; target < targets; ++target) {
      std::byte* to = transfer.operands.targets[target] + at;
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < Batch; ++i) {
        if (target < cached_targets) {
          Lanes::store(results[i], to + i * kBytes);
        } else {
          Lanes::stream(results[i], to + i * kBytes);
        }
      }
    }
  }
  return at;
}

/// With known counts, the addresses stay in registers. Such a loop reads another die's cache a
/// sixth faster than one over batches.
template <class A, std::uint32_t Sources>
HWY_INLINE std::size_t reduce_to_one_target(const Transfer& transfer, const Reduction& reduction,
                                            std::size_t at, bool streams) {
  const auto& [sources, targets] = transfer.operands;
  const Transfer known{.operands = {{sources[0], sources[Sources - 1]}, {targets[0]}},
                       .bytes = transfer.bytes,
                       .source_count = Sources,
                       .target_count = 1,
                       .input_source = transfer.input_source,
                       .finishes = transfer.finishes,
                       .streams_last_target = streams};
  return reduce_range<A, BulkArithmetic<A>, 1>(known, reduction, at, known.bytes, streams,
                                               transfer.upcoming);
}

template <class A>
HWY_NOINLINE void reduce_in_bulk(const Transfer& transfer, const Reduction& reduction) {
  using Bulk = BulkArithmetic<A>;
  using Single = PlainArithmetic<A, 1>;

  // Streamed stores must be aligned, and all are fastest when they fill whole lines.
  const auto last =
      reinterpret_cast<std::uintptr_t>(transfer.operands.targets[transfer.target_count - 1]);
  const bool aligns = (transfer.streams_last_target || transfer.bytes >= kLeastAlignedBytes) &&
                      last % Single::kBytes == 0;
  const bool streams = transfer.streams_last_target && aligns;
  const std::size_t head =
      aligns ? std::min<std::size_t>(-last % kHostLineBytes, transfer.bytes) : 0;

  std::size_t at = reduce_range<A, Single, 1>(transfer, reduction, 0, head);
  if (transfer.target_count == 1 && transfer.source_count == 2) {
    at = reduce_to_one_target<A, 2>(transfer, reduction, at, streams);
  } else if (transfer.target_count == 1 && transfer.source_count == 1) {
    at = reduce_to_one_target<A, 1>(transfer, reduction, at, streams);
  } else {
    at = reduce_range<A, Bulk, 4>(transfer, reduction, at, transfer.bytes, streams,
                                  transfer.upcoming);
    at = reduce_range<A, Bulk, 1>(transfer, reduction, at, transfer.bytes);
  }
  reduce_range<A, Single, 1>(transfer, reduction, at, transfer.bytes);
}

template <class A>
void reduce(const Transfer& transfer, const Reduction& reduction) {
  // Setting up loops would take longer than a few elements do. Known counts need none.
  if (transfer.bytes >= BulkArithmetic<A>::kBytes || transfer.source_count != 2 ||
      transfer.target_count != 1)
    return reduce_in_bulk<A>(transfer, reduction);
  reduce_range<A, PlainArithmetic<A, 1>, 1>(transfer, reduction, 0, transfer.bytes);
}

inline ReduceLoop loop_for(DataType type, ReduceOp op) {
  ReduceLoop loop = nullptr;
  visit_arithmetic(type, op, [&]<class A>(A) { loop = reduce<A>; });
  return loop;
}

}  // namespace riser::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
