// What the program asked for, where a front end runs it as another call or as plain bytes.
// Usable in kernels.
#pragma once

#include <cstdint>

namespace riser {

enum class Purpose : std::uint8_t {
  plain,
  barrier,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  uneven_all_gather,
  uneven_reduce_scatter,
  sparse_all_reduce,
  card_vote,
  left_to_mpi,
};

/// The elements, where the call's DataType does not tell.
enum class Content : std::uint16_t {
  plain,
  any,  ///< Untyped bytes, which agree with every content.
  boolean,
  complex,
  int16,
  uint16,
  integers16,  ///< Of either sign, like the next two.
  integers32,
  integers64,
  float32,
  float64,
  float8_e4m3_fnuz,
  float8_e5m2_fnuz,
  first_code = 32,  ///< This range holds a front end's own numbers for types.
  last_code = 0x3fff,
};

struct Intent {
  static constexpr int kContentBits = 14;
  static constexpr int kPurposeBits = 4;
  static constexpr int kBits = kContentBits + kPurposeBits + 1;

  Content content = Content::plain;
  Purpose purpose = Purpose::plain;
  bool continues = false;  ///< More parts of the program's call follow.

  static constexpr Content content_of_code(std::uint64_t code) {
    constexpr auto kFirst = static_cast<std::uint32_t>(Content::first_code);
    constexpr auto kLast = static_cast<std::uint32_t>(Content::last_code);
    static_assert(kLast < 1U << kContentBits);
    return static_cast<Content>(kFirst + code % (kLast + 1 - kFirst));
  }

  [[nodiscard]] constexpr std::uint32_t pack() const {
    return static_cast<std::uint32_t>(content) |
           static_cast<std::uint32_t>(purpose) << kContentBits |
           static_cast<std::uint32_t>(continues) << (kBits - 1);
  }

  static constexpr Intent unpack(std::uint32_t bits) {
    return {static_cast<Content>(bits % (1U << kContentBits)),
            static_cast<Purpose>((bits >> kContentBits) % (1U << kPurposeBits)),
            bits >> (kBits - 1) != 0};
  }

  friend constexpr bool operator==(const Intent&, const Intent&) = default;
};

}  // namespace riser
