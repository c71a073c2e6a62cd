// Everything about a call that ranks must agree on, exactly and not hashed, so that it can be
// spelled out. Every message carries it, and the journal keeps it. Usable in kernels.
#pragma once

#include <cstdint>

#include "base/vocabulary.hpp"
#include "collectives/intent.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser {

/// A Recv has the signature of the Send that it expects.
struct Signature {
  static constexpr int kCountBits = 44;
  static constexpr int kMarkShift = 56;
  /// A capture's number has these bits in the first word, and the rest in the second.
  static constexpr int kLowCaptureBits = kMarkShift - kCountBits;
  static constexpr std::uint32_t kLastCapture = (1U << (kLowCaptureBits + 7)) - 1;

  std::uint64_t count;
  Collective collective;
  Algorithm algorithm;
  DataType type;
  ReduceOp op;
  std::uint16_t root;
  std::uint32_t number;  ///< The low bits of the call's number on its op sequence.
  /// Which of its op sequence's captured calls it is, from 1, or else zero. It tells replays of
  /// equal calls apart, where nothing keeps them in order.
  std::uint32_t capture = 0;
  /// Only calls on the host have one, so it takes the bits of `capture`.
  Intent intent{};

  /// Without the number.
  [[nodiscard]] constexpr ccnuma::Tag pack() const {
    const bool has_intent = intent != Intent{};
    const std::uint32_t detail = has_intent ? intent.pack() : capture;
    return {count | field(detail % (1U << kLowCaptureBits), kCountBits),
            field(collective, 0) | field(algorithm, 4) | field(has_intent, 7) | field(type, 8) |
                field(op, 12) | field(root, 16) | field(detail >> kLowCaptureBits, 24)};
  }

  static constexpr Signature unpack(const ccnuma::Tag& tag) {
    const bool has_intent = (tag.second >> 7 & 1) != 0;
    const auto detail =
        static_cast<std::uint32_t>((tag.first >> kCountBits) % (1U << kLowCaptureBits) |
                                   (tag.second >> 24 & 0x7f) << kLowCaptureBits);
    return {tag.first & ((std::uint64_t{1} << kCountBits) - 1),
            static_cast<Collective>(tag.second & 0xf),
            static_cast<Algorithm>(tag.second >> 4 & 0x7),
            static_cast<DataType>(tag.second >> 8 & 0xf),
            static_cast<ReduceOp>(tag.second >> 12 & 0xf),
            static_cast<std::uint16_t>(tag.second >> 16 & 0xff),
            static_cast<std::uint32_t>(tag.second >> 32),
            has_intent ? 0 : detail,
            Intent::unpack(has_intent ? detail : 0)};
  }

 private:
  template <class Value>
  static constexpr std::uint64_t field(Value value, int shift) {
    return static_cast<std::uint64_t>(value) << shift;
  }
};

static_assert(kMaxRanks <= 256, "a root has 8 bits");
static_assert(Signature::kLastCapture == (1U << Intent::kBits) - 1);

/// Marks both words with the call's number, and with a bit that unwritten memory lacks.
constexpr ccnuma::Tag numbered(const ccnuma::Tag& packed, std::uint64_t call) {
  return {packed.first | (call | 0x80) << Signature::kMarkShift,
          packed.second | 0x8000'0000 | call << 32};
}

/// Whether both words, read from a journal at any moment, are those of this call.
constexpr bool belongs_to(const ccnuma::Tag& tag, std::uint64_t call) {
  return tag == numbered(Signature::unpack(tag).pack(), call);
}

/// Whether two ranks' numbered tags are of one call. A kernel's must be equal.
constexpr bool agree(const ccnuma::Tag& one, const ccnuma::Tag& other) {
  if (one == other) return true;
  Signature first = Signature::unpack(one);
  Signature second = Signature::unpack(other);
  if (first.intent.content != Content::any && second.intent.content != Content::any) return false;
  first.intent.content = second.intent.content = Content::any;
  return first.number == second.number && first.pack() == second.pack();
}

}  // namespace riser
