// A step's pass under a lossy codec. It sums in float, whatever the type.
#pragma once

#include <cstdint>

#include "exec/device/coded_access.hpp"
#include "exec/quantiser.hpp"

namespace riser::kernel {

/// One thread's unit. Operands of each kind have a loop of their own, and no `if` has an `else`,
/// since after a choice between two ways the compiler keeps two copies of the sums.
class LossyMover {
 public:
  RISER_DEVICE LossyMover(const Move& move, Codec codec, const CodedChunk& chunk,
                          std::uint32_t unit)
      : move_(move), codec_(codec), chunk_(chunk), unit_(unit) {}

  RISER_DEVICE void run() {
    const BoundStep& step = move_.step;
    const bool quantises = codec_ != Codec::bf16;
    if (!step.forwards_codes() || !quantises) reduce();
    if (ccnuma::uniform(quantises ? 0U : step.coded_targets) != 0) send_bfloat16();
    if (ccnuma::uniform(quantises ? step.coded_targets : 0U) != 0) send_codes();
    if (!step.has_plain_targets()) return;
    const std::uint32_t plain = (1U << step.target_count) - 1 - step.coded_targets;
    visit_coded_type(move_.reduction.type,
                     [&]<class T>(T) RISER_INLINE { put_as<T>(chunk_.rest, plain); });
  }

 private:
  template <class T>
  struct Elements {
    T at[kLossyUnitValues];
  };
  template <class T>
  using Whole = WordRange<0, sizeof(Elements<T>) / sizeof(std::uint32_t)>;
  template <class T>
  using WordsOf = WordArray<sizeof(Elements<T>) / sizeof(std::uint32_t)>;

  [[nodiscard]] RISER_DEVICE const std::byte* source_at(std::uint32_t source) const {
    return move_.operands.sources[move_.first + source];
  }
  [[nodiscard]] RISER_DEVICE std::uint32_t scale_offset() const {
    return chunk_.headers + unhoisted(unit_) * sizeof(BFloat16);
  }

  template <class Visit>
  RISER_DEVICE void for_each_target(std::uint32_t targets, Visit visit) const {
    for_each_bit(targets, [&](std::uint32_t target) RISER_INLINE {
      visit(move_.operands.targets[move_.first + target]);
    });
  }

  /// Other steps of the call are plain, so an average is scaled where they would scale it.
  [[nodiscard]] RISER_DEVICE float weight_of(std::uint32_t source) const {
    const Reduction& reduction = move_.reduction;
    if (move_.step.only_copies(reduction)) return 1;
    if (reduction.op != ReduceOp::sum)
      return source == move_.step.input_source ? float_factor(reduction) : 1;
    return has_bit(move_.step.inputs, source) ? Weights::of(reduction).input : 1;
  }

  RISER_DEVICE void reduce() {
    const BoundStep& step = move_.step;
    const std::uint32_t rounded = codec_ == Codec::bf16 ? step.coded_sources : 0;
    const std::uint32_t plain = (1U << step.source_count) - 1 - step.coded_sources;
    const DataType type = move_.reduction.type;
    for_each_bit(step.coded_sources - rounded, [&](std::uint32_t source) RISER_INLINE {
      Quantiser(codec_).add(load_codes(source_at(source)), weight_of(source), sums_);
    });
    add_as<BFloat16>(type == DataType::bfloat16 ? plain : rounded,
                     rounded != 0 ? chunk_.bodies : chunk_.rest);
    add_as<Float16>(type == DataType::float16 ? plain : 0, chunk_.rest);
    add_as<float>(type == DataType::float32 ? plain : 0, chunk_.rest);
    if (!step.finishes || step.only_copies(move_.reduction)) return;
    const Reduction& reduction = move_.reduction;
    const float rest =
        reduction.op == ReduceOp::sum ? Weights::of(reduction).high : 1 / reduction.divisor;
    RISER_UNROLL
    for (float& sum : sums_.at) sum *= rest;
  }

  template <class T>
  RISER_DEVICE void add_as(std::uint32_t sources, std::uint32_t first) {
    for_each_bit(sources, [&](std::uint32_t source) RISER_INLINE {
      if constexpr (!std::is_same_v<T, BFloat16>) RISER_MARK(aside);
      WordsOf<T> words;
      Whole<T>::load(words, source_at(source), InBlock(first, unhoisted(unit_), sizeof words));
      const auto elements = __builtin_bit_cast(Elements<T>, words);
      const float weight = weight_of(source);
      RISER_UNROLL
      for (std::uint32_t i = 0; i < kLossyUnitValues; ++i)
        sums_.at[i] = Arithmetic<T, ReduceOp::sum>::add(sums_.at[i], elements.at[i], weight);
    });
  }

  template <class T>
  RISER_DEVICE Elements<T> put_as(std::uint32_t first, std::uint32_t targets) const {
    if constexpr (!std::is_same_v<T, BFloat16>) RISER_MARK(aside);
    Elements<T> elements;
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kLossyUnitValues; ++i)
      elements.at[i] = Element<T>::narrow(sums_.at[i]);
    const auto words = __builtin_bit_cast(WordsOf<T>, elements);
    for_each_target(targets, [&](std::byte* to) RISER_INLINE {
      Whole<T>::put(to, words, InBlock(first, unhoisted(unit_), sizeof words));
    });
    return elements;
  }

  [[nodiscard]] RISER_DEVICE QuantisedUnit load_codes(const std::byte* from) const {
    QuantisedUnit unit{{}, device::load<std::uint16_t>(from + scale_offset())};
    if (codec_ == Codec::int8) {
      WordRange<0, QuantisedUnit::kWords>::load(unit.codes, from, InTile(chunk_, unhoisted(unit_)));
    } else {
      WordRange<0, SixBitCodes::kWords>::load(unit.codes, from, InTile(chunk_, unhoisted(unit_)));
      unit.codes = SixBitCodes::unpack(unit.codes);
    }
    return unit;
  }

  // After both of these, the sums are what the peers will see.

  RISER_DEVICE void send_bfloat16() {
    RISER_MARK(aside);
    const auto sent = put_as<BFloat16>(chunk_.bodies, move_.step.coded_targets);
    RISER_UNROLL
    for (std::uint32_t i = 0; i < kLossyUnitValues; ++i)
      sums_.at[i] = 0 + Element<BFloat16>::widen(sent.at[i]);
  }

  RISER_DEVICE void send_codes() {
    const Quantiser quantiser(codec_);
    QuantisedUnit unit{};
    const std::uint32_t forwards = move_.step.forwards_codes();
    if (ccnuma::uniform(forwards) == 0) unit = quantiser.encode(sums_);
    if (ccnuma::uniform(forwards) != 0) unit = load_codes(source_at(0));
    for_each_target(move_.step.coded_targets, [&](std::byte* to) RISER_INLINE {
      ccnuma::put(to + scale_offset(), static_cast<std::uint16_t>(unit.scale));
      if (codec_ == Codec::int8) {
        WordRange<0, QuantisedUnit::kWords>::put(to, unit.codes, InTile(chunk_, unhoisted(unit_)));
      } else {
        WordRange<0, SixBitCodes::kWords>::put(to, SixBitCodes::pack(unit.codes),
                                               InTile(chunk_, unhoisted(unit_)));
      }
    });
    sums_ = {};
    if (!move_.step.has_plain_targets()) return;
    quantiser.add(unit, 1, sums_);
  }

  const Move& move_;
  Codec codec_;
  const CodedChunk& chunk_;
  std::uint32_t unit_;
  UnitValues sums_{};
};

/// All but the chunk's rest.
RISER_DEVICE void move_lossy(const Move& move, Codec codec, std::uint32_t bytes) {
  const CodedChunk chunk(codec, move.reduction.type, bytes);
  RISER_NO_UNROLL
  for (std::uint32_t unit = unhoisted(move.thread); unit < chunk.units;
       unit += group_threads(wave_threads())) {
    RISER_MARK(lossy_begin);
    LossyMover(move, codec, chunk, unit).run();
    RISER_MARK(coded_end);
  }
}

}  // namespace riser::kernel
