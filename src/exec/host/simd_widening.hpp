// Elements to and from floats in their own order, which a unit's codes follow. Highway includes
// this once for each instruction set.
#if defined(RISER_SIMD_WIDENING) == defined(HWY_TARGET_TOGGLE)
#ifdef RISER_SIMD_WIDENING
#undef RISER_SIMD_WIDENING
#else
#define RISER_SIMD_WIDENING
#endif

#include <cstring>

#include "exec/coded_chunk.hpp"
#include "exec/host/simd_packed_codes.hpp"

HWY_BEFORE_NAMESPACE();
namespace riser::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

inline constexpr hn::FixedTag<float, 8> kEightFloats{};
using EightFloats = hn::Vec<hn::FixedTag<float, 8>>;

template <class T>
struct Widening {
  static constexpr std::size_t kCount = 16;

  static HWY_INLINE void widen(const std::byte* plain, float weight, bool add, float* sums) {
    HWY_UNROLL(2)
    for (std::size_t i = 0; i < kCount; i += 8) {
      const EightFloats before = add ? hn::Load(kEightFloats, sums + i) : hn::Zero(kEightFloats);
      hn::Store(hn::MulAdd(load(plain + i * sizeof(T)), hn::Set(kEightFloats, weight), before),
                kEightFloats, sums + i);
    }
  }

  static HWY_INLINE void narrow(const float* sums, std::byte* plain) {
    if constexpr (std::is_same_v<T, float>) {
      std::memcpy(plain, sums, kCount * sizeof(float));
    } else if constexpr (std::is_same_v<T, Float16>) {
      HWY_UNROLL(2)
      for (std::size_t i = 0; i < kCount; i += 8)
        store_to(kHalves, hn::DemoteTo(kHalves, hn::Load(kEightFloats, sums + i)),
                 plain + i * sizeof(T));
    } else {
      const hn::FixedTag<std::uint16_t, kCount> all;
      store_to(
          all,
          hn::ConcatOdd(all, hn::BitCast(all, rounded(sums + 8)), hn::BitCast(all, rounded(sums))),
          plain);
    }
  }

 private:
  static constexpr hn::FixedTag<hwy::float16_t, 8> kHalves{};

  static HWY_INLINE EightFloats load(const std::byte* from) {
    if constexpr (std::is_same_v<T, float>) {
      return load_from(kEightFloats, from);
    } else if constexpr (std::is_same_v<T, Float16>) {
      return hn::PromoteTo(kEightFloats, load_from(kHalves, from));
    } else {
      return hn::BitCast(kEightFloats,
                         hn::ShiftLeft<16>(hn::PromoteTo(
                             kCodeWords, load_from(hn::FixedTag<std::uint16_t, 8>{}, from))));
    }
  }

  /// Arithmetic has made any NaN quiet.
  static HWY_INLINE hn::Vec<hn::FixedTag<std::uint32_t, 8>> rounded(const float* sums) {
    const EightFloats floats = hn::Load(kEightFloats, sums);
    const auto bits = hn::BitCast(kCodeWords, floats);
    const auto bias = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(kCodeWords, 1)),
                              hn::Set(kCodeWords, 0x7fff));
    return hn::Add(bits, hn::IfThenZeroElse(hn::RebindMask(kCodeWords, hn::IsNaN(floats)), bias));
  }
};

#else

template <class T>
struct Widening {
  static constexpr std::size_t kCount = 1;

  static void widen(const std::byte* plain, float weight, bool add, float* sums) {
    T element;
    std::memcpy(&element, plain, sizeof element);
    *sums = Arithmetic<T, ReduceOp::sum>::add(add ? *sums : 0, element, weight);
  }

  static void narrow(const float* sums, std::byte* plain) {
    const T element = Element<T>::narrow(*sums);
    std::memcpy(plain, &element, sizeof element);
  }
};

#endif

template <class T>
void widen_units(const std::byte* plain, std::uint32_t units, float weight, bool add, float* sums) {
  for (std::size_t i = 0; i < std::size_t{units} * kLossyUnitValues; i += Widening<T>::kCount)
    Widening<T>::widen(plain + i * sizeof(T), weight, add, sums + i);
}

template <class T>
void narrow_units(const float* sums, std::uint32_t units, std::byte* plain) {
  for (std::size_t i = 0; i < std::size_t{units} * kLossyUnitValues; i += Widening<T>::kCount)
    Widening<T>::narrow(sums + i, plain + i * sizeof(T));
}

}  // namespace riser::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
