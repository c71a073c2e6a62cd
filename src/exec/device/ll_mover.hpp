// One thread's 8 bytes of a step whose queues carry LL words.
#pragma once

#include <cstdint>

#include "exec/device/accumulators.hpp"
#include "exec/device/group_shared.hpp"
#include "exec/device/partial_units.hpp"
#include "transports/ccnuma/ll_slot.hpp"

namespace riser::kernel {

class LLMover {
 public:
  /// Only threads beyond the first wave have any use for one.
  RISER_DEVICE LLMover(const BoundStep& step, std::uint32_t thread, std::uint32_t chunk_bytes)
      : step_(step), unit_(thread - device::detail::wave_threads()) {
    const std::uint32_t rest = offset() < chunk_bytes ? chunk_bytes - offset() : 0;
    bytes_ = rest < ccnuma::kUnitBytes ? rest : ccnuma::kUnitBytes;
  }

  /// Loads the sources that are no queues, and needs nothing from GroupShared.
  /// Then poll() until it is true.
  RISER_DEVICE void begin(const Job& job, const Chunk& chunk, std::byte* scratch) {
    if (bytes_ == 0) return;
    // The input comes first and alone, since a call's first store waits for it.
    if (step_.input_source != kMaxOperands)
      load_local(step_.input_source, job.source_at(kBufferOperand, step_, chunk, scratch));
    RISER_NO_UNROLL
    for (std::uint32_t source = 0; source < step_.source_count; ++source) {
      const std::uint32_t operand = step_.sources[source];
      if (is_queue(operand)) {
        missing_ |= 1U << source;
      } else if (source != step_.input_source) {
        RISER_MARK(aside);
        load_local(source, job.source_at(operand, step_, chunk, scratch));
      }
    }
  }

  /// Every load is issued before any is looked at, so that all sources cost one round trip.
  RISER_DEVICE bool poll() {
    const std::uint32_t unit = unhoisted(unit_);
    ccnuma::LLSlot::Words words[kMaxOperands]{};
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kMaxOperands; ++i) {
      if ((missing_ >> i & 1) != 0) words[i] = source(i).load_unit(unit);
    }
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kMaxOperands; ++i) {
      if ((missing_ >> i & 1) == 0 || device::guard(!source(i).has_arrived(words[i]))) continue;
      units_[i] = ccnuma::LLSlot::data_of(words[i]);
      missing_ &= ~(1U << i);
    }
    return has_all();
  }

  [[nodiscard]] RISER_DEVICE bool has_all() const { return missing_ == 0; }

  /// A queue end that poll() still waits for.
  [[nodiscard]] RISER_DEVICE std::uint32_t missing_end() const {
    return step_.sources[__builtin_ctz(missing_)];
  }

  RISER_DEVICE void give(const Move& move) {
    if (bytes_ != 0 && !step_.only_copies(move.reduction))
      visit_reducer(move, [&]<class Reducer>(Reducer) RISER_INLINE { reduce<Reducer>(move); });
    RISER_NO_UNROLL
    for (std::uint32_t i = 0; i < step_.target_count; ++i) {
      std::byte* to = move.operands.targets[i];
      if (!is_queue(step_.targets[i])) {
        store_bytes(to + offset(), units_[0], bytes_);
        continue;
      }
      const ccnuma::LLSlot slot(to, group_shared().flags.targets[i]);
      constexpr ccnuma::Geometry kGeometry = kLLGeometry;
      RISER_MARK(first_store);
      if (bytes_ != 0 || slot.must_be_filled(kGeometry)) slot.put_unit(unit_, units_[0]);
    }
  }

 private:
  RISER_DEVICE void load_local(std::uint32_t source, const std::byte* from) {
    const std::uint64_t unit = load_bytes(from + offset(), bytes_);
    // Registers cannot be indexed.
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kMaxOperands; ++i) units_[i] = i == source ? unit : units_[i];
  }

  /// Leaves the result in the first unit.
  template <class Reducer>
  RISER_DEVICE void reduce(const Move& move) {
    typename Reducer::template Of<std::uint64_t> sums;
    RISER_NO_UNROLL
    for (std::uint32_t source = 0; source < step_.source_count; ++source) {
      sums.take(move, source, units_[0]);
      // Registers cannot be indexed, so the units move up instead.
      RISER_UNROLL
      for (std::uint32_t i = 0; i + 1 < kMaxOperands; ++i) units_[i] = units_[i + 1];
    }
    units_[0] = sums.result(move);
  }

  [[nodiscard]] RISER_DEVICE std::uint32_t offset() const { return unit_ * ccnuma::kUnitBytes; }
  [[nodiscard]] static RISER_DEVICE ccnuma::LLSlot source(std::uint32_t i) {
    return {group_shared().operands.sources[i], group_shared().flags.sources[i]};
  }

  const BoundStep& step_;
  std::uint32_t unit_;
  std::uint32_t bytes_;
  std::uint32_t missing_ = 0;
  std::uint64_t units_[kMaxOperands]{};
};

}  // namespace riser::kernel
