// One thread's 8 bytes of a step whose queues carry flagged words.
#pragma once

#include <cstdint>

#include "exec/device/mover.hpp"
#include "transports/ccnuma/flagged_slot.hpp"

namespace riser::kernel {

/// Up to 8 bytes, and none beyond them.
RISER_DEVICE std::uint64_t load_bytes(const std::byte* from, std::uint32_t bytes) {
  if (bytes == sizeof(std::uint64_t)) return device::load<std::uint64_t>(from);
  std::uint64_t value = 0;
  RISER_NO_UNROLL
  for (std::uint32_t i = 0; i < bytes; ++i)
    value |= std::uint64_t{device::load<std::uint8_t>(from + i)} << 8 * i;
  return value;
}

RISER_DEVICE void store_bytes(std::byte* to, std::uint64_t value, std::uint32_t bytes) {
  if (bytes == sizeof value) return device::store(to, value);
  RISER_NO_UNROLL
  for (std::uint32_t i = 0; i < bytes; ++i)
    device::store(to + i, static_cast<std::uint8_t>(value >> 8 * i));
}

/// The flag of each queue operand's slot.
struct SlotFlags {
  std::uint32_t sources[kMaxOperands];
  std::uint32_t targets[kMaxOperands];
};

class FlaggedMover {
 public:
  /// For a thread beyond the first wave.
  RISER_DEVICE FlaggedMover(const Move& move, const SlotFlags& flags, std::uint32_t chunk_bytes)
      : move_(move), flags_(flags), unit_(unhoisted(move.thread) - kWaveThreads) {
    const std::uint32_t rest = offset() < chunk_bytes ? chunk_bytes - offset() : 0;
    bytes_ = rest < ccnuma::kUnitBytes ? rest : ccnuma::kUnitBytes;
  }

  /// Loads what is local. Then poll() until it is true.
  RISER_DEVICE void begin() {
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kMaxOperands; ++i) {
      if (i >= move_.step.source_count || bytes_ == 0) continue;
      if (is_queue(move_.step.sources[i])) {
        missing_ |= 1U << i;
      } else {
        units_[i] = load_bytes(move_.operands.sources[i] + offset(), bytes_);
      }
    }
  }

  /// Every load is issued before any is looked at, so that all sources cost one round trip.
  RISER_DEVICE bool poll() {
    ccnuma::FlaggedSlot::Words words[kMaxOperands]{};
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kMaxOperands; ++i) {
      if ((missing_ >> i & 1) != 0) words[i] = source(i).load_unit(unit_);
    }
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kMaxOperands; ++i) {
      if ((missing_ >> i & 1) == 0 || device::guard(!source(i).has_arrived(words[i]))) continue;
      units_[i] = ccnuma::FlaggedSlot::data_of(words[i]);
      missing_ &= ~(1U << i);
    }
    return has_all();
  }

  [[nodiscard]] RISER_DEVICE bool has_all() const { return missing_ == 0; }

  /// A queue end that poll() still waits for.
  [[nodiscard]] RISER_DEVICE std::uint32_t missing_end() const {
    return move_.step.sources[__builtin_ctz(missing_)];
  }

  RISER_DEVICE void give() {
    if (bytes_ != 0 && !move_.step.only_copies(move_.reduction)) {
      visit_type(move_.reduction.type, [&]<class T>(T) RISER_INLINE { reduce<T>(); });
    }
    RISER_NO_UNROLL
    for (std::uint32_t i = 0; i < move_.step.target_count; ++i) {
      std::byte* to = move_.operands.targets[i];
      if (!is_queue(move_.step.targets[i])) {
        store_bytes(to + offset(), units_[0], bytes_);
        continue;
      }
      const ccnuma::FlaggedSlot slot(to, flags_.targets[i]);
      constexpr ccnuma::Geometry kGeometry = kFlaggedGeometry;
      if (bytes_ != 0 || slot.must_be_filled(kGeometry)) slot.put_unit(unit_, units_[0]);
    }
  }

 private:
  /// Leaves the result in the first unit.
  template <class T>
  RISER_DEVICE void reduce() {
    Accumulator<T, std::uint64_t> sums;
    RISER_NO_UNROLL
    for (std::uint32_t source = 0; source < move_.step.source_count; ++source) {
      sums.take(move_, source, units_[0]);
      // Registers cannot be indexed, so the units move up instead.
      RISER_UNROLL
      for (std::uint32_t i = 0; i + 1 < kMaxOperands; ++i) units_[i] = units_[i + 1];
    }
    units_[0] = sums.result(move_);
  }

  [[nodiscard]] RISER_DEVICE std::uint32_t offset() const { return unit_ * ccnuma::kUnitBytes; }
  [[nodiscard]] RISER_DEVICE ccnuma::FlaggedSlot source(std::uint32_t i) const {
    return {move_.operands.sources[i], flags_.sources[i]};
  }

  const Move& move_;
  const SlotFlags& flags_;
  std::uint32_t unit_;
  std::uint32_t bytes_;
  std::uint32_t missing_ = 0;
  std::uint64_t units_[kMaxOperands]{};
};

}  // namespace riser::kernel
