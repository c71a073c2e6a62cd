// Everything about a call that ranks must agree on, exactly and not hashed, so that it can be
// spelled out. Every message carries it, and the journal keeps it. Usable in kernels.
#pragma once

#include <cstdint>

#include "base/vocabulary.hpp"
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
  std::uint32_t number;  ///< The low bits of the call's number on its channel.
  /// Which of its channel's captured calls it is, from 1, or else zero. It tells replays of equal
  /// calls apart, where nothing keeps them in order.
  std::uint32_t capture = 0;

  /// Without the number.
  [[nodiscard]] constexpr ccnuma::Tag pack() const {
    return {count | field(capture % (1U << kLowCaptureBits), kCountBits),
            field(collective, 0) | field(algorithm, 4) | field(type, 8) | field(op, 12) |
                field(root, 16) | field(capture >> kLowCaptureBits, 24)};
  }

  static constexpr Signature unpack(const ccnuma::Tag& tag) {
    return {tag.first & ((std::uint64_t{1} << kCountBits) - 1),
            static_cast<Collective>(tag.second & 0xf),
            static_cast<Algorithm>(tag.second >> 4 & 0xf),
            static_cast<DataType>(tag.second >> 8 & 0xf),
            static_cast<ReduceOp>(tag.second >> 12 & 0xf),
            static_cast<std::uint16_t>(tag.second >> 16 & 0xff),
            static_cast<std::uint32_t>(tag.second >> 32),
            static_cast<std::uint32_t>((tag.first >> kCountBits) % (1U << kLowCaptureBits) |
                                       (tag.second >> 24 & 0x7f) << kLowCaptureBits)};
  }

 private:
  template <class Value>
  static constexpr std::uint64_t field(Value value, int shift) {
    return static_cast<std::uint64_t>(value) << shift;
  }
};

static_assert(kMaxRanks <= 256, "a root has 8 bits");

/// Marks both words with the call's number, and with a bit that unwritten memory lacks.
constexpr ccnuma::Tag numbered(const ccnuma::Tag& packed, std::uint64_t call) {
  return {packed.first | (call | 0x80) << Signature::kMarkShift,
          packed.second | 0x8000'0000 | call << 32};
}

/// Whether both words, read from a journal at any moment, are those of this call.
constexpr bool belongs_to(const ccnuma::Tag& tag, std::uint64_t call) {
  return tag == numbered(Signature::unpack(tag).pack(), call);
}

}  // namespace riser
