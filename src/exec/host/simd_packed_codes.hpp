// exec/packed_codes.hpp on one vector. Highway includes this once for each instruction set.
#if defined(RISER_SIMD_PACKED_CODES) == defined(HWY_TARGET_TOGGLE)
#ifdef RISER_SIMD_PACKED_CODES
#undef RISER_SIMD_PACKED_CODES
#else
#define RISER_SIMD_PACKED_CODES
#endif

#include <cstring>

#include "exec/host/simd_elements.hpp"
#include "exec/packed_codes.hpp"

HWY_BEFORE_NAMESPACE();
namespace riser::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

/// A unit's codes fill 256 bits, so the codecs use no wider vectors.
inline constexpr hn::FixedTag<std::uint32_t, 8> kCodeWords{};

template <class D>
HWY_INLINE hn::Vec<D> load_from(D tag, const std::byte* from) {
  return hn::BitCast(tag, hn::LoadU(hn::Repartition<std::uint8_t, D>{},
                                    reinterpret_cast<const std::uint8_t*>(from)));
}

template <class D>
HWY_INLINE void store_to(D /*tag*/, hn::Vec<D> vector, std::byte* to) {
  const hn::Repartition<std::uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, vector), bytes, reinterpret_cast<std::uint8_t*>(to));
}

template <std::uint32_t Bits, class D>
HWY_INLINE void store_packed(D tag, hn::Vec<D> codes, std::byte* to) {
  const hn::Repartition<std::uint64_t, D> all;
  const hn::Half<decltype(all)> half;
  const auto words = hn::BitCast(all, codes);
  if constexpr (Bits == 8) {
    store_to(tag, codes, to);
  } else if constexpr (Bits == 4) {
    store_to(half, hn::Or(hn::LowerHalf(words), hn::ShiftLeft<4>(hn::UpperHalf(half, words))), to);
  } else {
    alignas(32) static constexpr std::uint64_t kShifts[]{6, 4, 2, 0};
    const auto last = hn::Broadcast<1>(hn::ConcatUpperUpper(all, words, words));
    const auto packed = hn::OrAnd(words, hn::Shl(last, hn::Load(all, kShifts)),
                                  hn::Set(all, 0xc0c0'c0c0'c0c0'c0c0));
    store_to(half, hn::LowerHalf(packed), to);
    store_to(hn::Half<decltype(half)>{}, hn::LowerHalf(hn::UpperHalf(half, packed)), to + 16);
  }
}

template <std::uint32_t Bits, class D>
HWY_INLINE hn::Vec<D> load_packed(D tag, const std::byte* from) {
  const hn::Repartition<std::uint64_t, D> all;
  const hn::Half<decltype(all)> half;
  if constexpr (Bits == 4) {
    const auto packed = load_from(half, from);
    return hn::And(hn::BitCast(tag, hn::Combine(all, hn::ShiftRight<4>(packed), packed)),
                   hn::Set(tag, 0xf));
  } else {
    constexpr std::uint64_t kSpare = 0xc0c0'c0c0'c0c0'c0c0;
    std::uint64_t words[3];
    std::memcpy(words, from, sizeof words);
    const std::uint64_t last =
        (words[0] & kSpare) >> 6 | (words[1] & kSpare) >> 4 | (words[2] & kSpare) >> 2;
    const auto upper = hn::InterleaveLower(half, hn::Set(half, words[2]), hn::Set(half, last));
    return hn::And(hn::BitCast(tag, hn::Combine(all, upper, load_from(half, from))),
                   hn::Set(tag, 0x3f));
  }
}

#endif

}  // namespace riser::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
