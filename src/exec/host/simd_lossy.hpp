// The lossy codecs on a tile, with exec/quantiser.hpp as their definition. Highway includes this
// once for each instruction set.
#if defined(RISER_SIMD_LOSSY) == defined(HWY_TARGET_TOGGLE)
#ifdef RISER_SIMD_LOSSY
#undef RISER_SIMD_LOSSY
#else
#define RISER_SIMD_LOSSY
#endif

#include <cstring>

#include "exec/host/simd_widening.hpp"
#include "exec/quantiser.hpp"

HWY_BEFORE_NAMESPACE();
namespace riser::HWY_NAMESPACE {

/// By the definition itself. It codes up to a tile, and decodes a unit.
template <Codec Kind>
struct PlainQuantiser {
  static constexpr Quantiser kQuantiser{Kind};
  static constexpr std::size_t kBodyBytes = CodedChunk(Kind, DataType::float32, 0).body_bytes;

  static HWY_NOINLINE void encode(const float* sums, std::size_t units, std::uint16_t* scales,
                                  std::byte* bodies) {
    for (std::size_t i = 0; i < units; ++i) {
      UnitValues values;
      std::memcpy(&values, sums + i * kLossyUnitValues, sizeof values);
      QuantisedUnit unit = kQuantiser.encode(values);
      if constexpr (Kind == Codec::int6) unit.codes = SixBitCodes::pack(unit.codes);
      std::memcpy(bodies + i * kBodyBytes, &unit.codes, kBodyBytes);
      scales[i] = static_cast<std::uint16_t>(unit.scale);
    }
  }

  static HWY_NOINLINE void decode(std::uint16_t scale, const std::byte* body, bool add,
                                  float* sums) {
    QuantisedUnit unit{{}, scale};
    std::memcpy(&unit.codes, body, kBodyBytes);
    if constexpr (Kind == Codec::int6) unit.codes = SixBitCodes::unpack(unit.codes);
    UnitValues values{};
    if (add) std::memcpy(&values, sums, sizeof values);
    kQuantiser.add(unit, 1, values);
    std::memcpy(sums, &values, sizeof values);
  }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

inline constexpr hn::FixedTag<std::int32_t, 8> kEightNumbers{};

template <Codec Kind>
class TileQuantiser {
 public:
  /// Each stage takes the whole tile, since each unit's is one long chain of instructions.
  static HWY_INLINE void encode(const float* sums, std::size_t units, std::uint16_t* scales,
                                std::byte* bodies) {
    EightFloats rotated[kTileUnits][kParts];
    Numbers largest[kTileUnits];
    for (std::size_t unit = 0; unit < units; ++unit) {
      EightFloats parts[kParts];
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < kParts; ++i)
        parts[i] = hn::Mul(hn::Load(kEightFloats, sums + unit * kLossyUnitValues + 8 * i),
                           hn::Load(kEightFloats, kShrinks.at + 8 * i));
      hadamard(parts);
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < kParts; ++i) rotated[unit][i] = parts[i];
      largest[unit] = hn::Max(hn::Max(magnitude(parts[0]), magnitude(parts[1])),
                              hn::Max(magnitude(parts[2]), magnitude(parts[3])));
    }
    float inverses[kTileUnits];
    Numbers most_of_all = hn::Zero(kEightNumbers);
    for (std::size_t first = 0; first < units; first += kBlockUnits) {
      const Numbers most = largest_of_each(largest + first);
      most_of_all = hn::Max(most_of_all, most);
      store_scales(most, scales + first, inverses + first);
    }
    for (std::size_t unit = 0; unit < units; ++unit)
      store_packed<kBits>(kCodes, codes_of(rotated[unit], inverses[unit]),
                          bodies + unit * Plain::kBodyBytes);
    if (!hn::AllTrue(kEightNumbers, hn::Lt(most_of_all, hn::Set(kEightNumbers, kFloatInfinity))))
      Plain::encode(sums, units, scales, bodies);
  }

  static HWY_INLINE void decode(std::uint16_t scale, const std::byte* body, bool add, float* sums) {
    if (HWY_UNLIKELY((scale & QuantisedUnit::kUnrotated) != 0))
      return Plain::decode(scale, body, add, sums);
    Numbers codes[kParts];
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < Plain::kBodyBytes / 8; ++i)
      codes[i] =
          hn::PromoteTo(kEightNumbers, load_from(hn::FixedTag<std::uint8_t, 8>{}, body + 8 * i));
    if constexpr (Kind == Codec::int6) {
      const Numbers spare = hn::Set(kEightNumbers, 0xc0);
      codes[3] = hn::Or3(hn::ShiftRight<6>(codes[0]), hn::ShiftRight<4>(hn::And(codes[1], spare)),
                         hn::ShiftRight<2>(hn::And(codes[2], spare)));
      HWY_UNROLL(3)
      for (std::size_t i = 0; i < 3; ++i) codes[i] = hn::AndNot(spare, codes[i]);
    }
    // Whole numbers this small are exact in float.
    EightFloats parts[kParts];
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < kParts; ++i) parts[i] = hn::ConvertTo(kEightFloats, codes[i]);
    hadamard(parts);
    alignas(32) static constexpr float kRotatedZeros[8]{kLossyUnitValues *
                                                        Plain::kQuantiser.zero()};
    parts[0] = hn::Sub(parts[0], hn::Load(kEightFloats, kRotatedZeros));
    const EightFloats magnitude = hn::Set(kEightFloats, Quantiser::magnitude_of(scale));
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < kParts; ++i) {
      const EightFloats before =
          add ? hn::Load(kEightFloats, sums + 8 * i) : hn::Zero(kEightFloats);
      const EightFloats factor = hn::Mul(magnitude, hn::Load(kEightFloats, kSigns.at + 8 * i));
      hn::Store(hn::MulAdd(parts[i], factor, before), kEightFloats, sums + 8 * i);
    }
  }

 private:
  using Plain = PlainQuantiser<Kind>;
  using Numbers = hn::Vec<hn::FixedTag<std::int32_t, 8>>;
  static constexpr std::size_t kParts = kLossyUnitValues / 8;
  static constexpr std::uint32_t kBits = Kind == Codec::int8 ? 8 : 6;
  static constexpr hn::FixedTag<std::uint8_t, kLossyUnitValues> kCodes{};
  alignas(32) static constexpr auto kSigns = Quantiser::signs_times(1);
  alignas(32) static constexpr auto kShrinks = Quantiser::signs_times(Quantiser::kShrink);

  /// As a number, so that a NaN is the largest.
  static HWY_INLINE Numbers magnitude(EightFloats floats) {
    return hn::BitCast(kEightNumbers, hn::Abs(floats));
  }

  static HWY_INLINE void store_scales(Numbers most, std::uint16_t* scales, float* inverses) {
    const auto least = hn::BitCast(
        kEightNumbers,
        hn::Mul(hn::BitCast(kEightFloats, most), hn::Set(kEightFloats, Plain::kQuantiser.step())));
    const Numbers scale =
        hn::Max(hn::ShiftRight<16>(hn::Add(least, hn::Set(kEightNumbers, 0xffff))),
                hn::Set(kEightNumbers, Quantiser::kLeastScale));
    const EightFloats inverse =
        hn::Div(hn::Set(kEightFloats, 1), hn::BitCast(kEightFloats, hn::ShiftLeft<16>(scale)));
    hn::StoreU(hn::LowerHalf(inverse), hn::FixedTag<float, kBlockUnits>{}, inverses);
    const hn::FixedTag<std::uint16_t, kBlockUnits> four;
    hn::StoreU(hn::DemoteTo(four, hn::LowerHalf(scale)), four, scales);
  }

  /// Of a block's units, in lanes 0 to 3, and again in the rest.
  static HWY_INLINE Numbers largest_of_each(const Numbers* units) {
    const hn::FixedTag<std::int64_t, 4> pairs;
    const auto first =
        hn::BitCast(pairs, hn::Max(hn::InterleaveLower(units[0], units[1]),
                                   hn::InterleaveUpper(kEightNumbers, units[0], units[1])));
    const auto second =
        hn::BitCast(pairs, hn::Max(hn::InterleaveLower(units[2], units[3]),
                                   hn::InterleaveUpper(kEightNumbers, units[2], units[3])));
    const Numbers halves =
        hn::Max(hn::BitCast(kEightNumbers, hn::InterleaveLower(first, second)),
                hn::BitCast(kEightNumbers, hn::InterleaveUpper(pairs, first, second)));
    return hn::Max(halves, hn::SwapAdjacentBlocks(halves));
  }

  static HWY_INLINE hn::Vec<hn::FixedTag<std::uint8_t, kLossyUnitValues>> codes_of(
      const EightFloats (&parts)[kParts], float inverse) {
    const EightFloats offset =
        hn::Set(kEightFloats, Quantiser::kRounder + static_cast<float>(Plain::kQuantiser.zero()));
    // Part i goes to byte i of each word, and two shuffles then put the bytes in order.
    // The shifts drop the floats' exponents.
    const auto code = [&](std::size_t i) HWY_ATTR {
      return hn::BitCast(kCodeWords, hn::MulAdd(parts[i], hn::Set(kEightFloats, inverse), offset));
    };
    const auto words = hn::OrAnd(
        hn::Or3(hn::ShiftLeft<8>(code(1)), hn::ShiftLeft<16>(code(2)), hn::ShiftLeft<24>(code(3))),
        code(0), hn::Set(kCodeWords, 0xff));
    alignas(16) static constexpr std::uint8_t kBytes[]{0, 4, 8,  12, 1, 5, 9,  13,
                                                       2, 6, 10, 14, 3, 7, 11, 15};
    alignas(32) static constexpr std::int32_t kWords[]{0, 4, 1, 5, 2, 6, 3, 7};
    const auto halves =
        hn::TableLookupBytes(hn::BitCast(kCodes, words), hn::LoadDup128(kCodes, kBytes));
    return hn::BitCast(kCodes, hn::TableLookupLanes(hn::BitCast(kCodeWords, halves),
                                                    hn::SetTableIndices(kCodeWords, kWords)));
  }

  static HWY_INLINE void hadamard(EightFloats (&parts)[kParts]) {
    alignas(32) static constexpr float kStageSigns[3][8]{
        {1, -1, 1, -1, 1, -1, 1, -1}, {1, 1, -1, -1, 1, 1, -1, -1}, {1, 1, 1, 1, -1, -1, -1, -1}};
    HWY_UNROLL(4)
    for (EightFloats& part : parts) {
      part = hn::MulAdd(part, hn::Load(kEightFloats, kStageSigns[0]), hn::Shuffle2301(part));
      part = hn::MulAdd(part, hn::Load(kEightFloats, kStageSigns[1]), hn::Shuffle1032(part));
      part = hn::MulAdd(part, hn::Load(kEightFloats, kStageSigns[2]), hn::SwapAdjacentBlocks(part));
    }
    butterfly(parts[0], parts[1]);
    butterfly(parts[2], parts[3]);
    butterfly(parts[0], parts[2]);
    butterfly(parts[1], parts[3]);
  }

  static HWY_INLINE void butterfly(EightFloats& first, EightFloats& second) {
    const EightFloats sum = hn::Add(first, second);
    second = hn::Sub(first, second);
    first = sum;
  }
};

#else

template <Codec Kind>
using TileQuantiser = PlainQuantiser<Kind>;

#endif

template <Codec Kind>
void quantise_units(const float* sums, std::uint32_t units, std::byte* scales, std::byte* bodies) {
  if constexpr (Kind == Codec::bf16) {
    narrow_units<BFloat16>(sums, units, bodies);
  } else {
    std::uint16_t found[kTileUnits];
    TileQuantiser<Kind>::encode(sums, units, found, bodies);
    std::memcpy(scales, found, units * sizeof *found);
  }
}

template <Codec Kind>
void dequantise_units(const std::byte* scales, const std::byte* bodies, std::uint32_t units,
                      bool add, float* sums) {
  if constexpr (Kind == Codec::bf16) {
    widen_units<BFloat16>(bodies, units, 1, add, sums);
  } else {
    for (std::size_t unit = 0; unit < units; ++unit) {
      std::uint16_t scale = 0;
      std::memcpy(&scale, scales + unit * sizeof scale, sizeof scale);
      TileQuantiser<Kind>::decode(scale, bodies + unit * PlainQuantiser<Kind>::kBodyBytes, add,
                                  sums + unit * kLossyUnitValues);
    }
  }
}

}  // namespace riser::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
