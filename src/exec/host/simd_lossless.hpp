// exec/lossless.hpp on a tile. Highway includes this once for each instruction set.
#if defined(RISER_SIMD_LOSSLESS) == defined(HWY_TARGET_TOGGLE)
#ifdef RISER_SIMD_LOSSLESS
#undef RISER_SIMD_LOSSLESS
#else
#define RISER_SIMD_LOSSLESS
#endif

#include <algorithm>
#include <cstring>

#include "exec/host/simd_packed_codes.hpp"
#include "exec/lossless.hpp"

HWY_BEFORE_NAMESPACE();
namespace riser::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

/// A unit in registers.
template <class T>
class SplitUnit {
 public:
  HWY_INLINE void split(const std::byte* plain, std::byte* body) {
    if constexpr (Format::kIsFloat) {
      const hn::FixedTag<std::uint16_t, 16> all;
      const auto one = load_from(all, plain);
      const auto other = load_from(all, plain + 32);
      store_to(all, hn::OddEven(raised(other), one), body);
      const auto upper = hn::OddEven(other, lowered(one));
      split_pairs(hn::LowerHalf(upper), hn::UpperHalf(kPairs, upper), body);
    } else {
      split_pairs(load_from(kPairs, plain), load_from(kPairs, plain + 32), body);
    }
  }

  /// For a whole block.
  static HWY_INLINE std::uint32_t base_of(const SplitUnit (&units)[kBlockUnits]) {
    const auto most =
        hn::Max(hn::Max(units[0].tops_, units[1].tops_), hn::Max(units[2].tops_, units[3].tops_));
    const auto pairs = hn::BitCast(kPairs, most);
    const auto upper = hn::Max(pairs, hn::ShiftLeft<8>(pairs));
    const std::uint32_t largest = hn::GetLane(hn::MaxOfLanes(kPairs, upper)) >> 8;
    return std::max(largest, kLargestCode) - kLargestCode;
  }

  /// Says whether it escapes, and so has written the record.
  HWY_INLINE bool encode(std::uint32_t base, std::byte* body, std::byte* record) const {
    const auto codes = hn::SaturatedSub(tops_, hn::Set(kTops, static_cast<std::uint8_t>(base)));
    const auto lost = hn::AndNot(hn::Eq(tops_, hn::Zero(kTops)), hn::Eq(codes, hn::Zero(kTops)));
    if (HWY_LIKELY(hn::AllFalse(kTops, lost))) {
      store_packed<Format::kCodeBits>(kTops, codes, body + kCodesOffset);
      return false;
    }
    std::byte tops[kTopBytes];
    store_to(kTops, tops_, tops);
    std::memcpy(body + kCodesOffset, tops, kCodeBytes);
    std::memcpy(record, tops + kCodeBytes, kTopBytes - kCodeBytes);
    return true;
  }

  /// `record` is null unless it escapes.
  HWY_INLINE void decode(std::uint32_t base, const std::byte* body, const std::byte* record,
                         std::byte* plain) {
    if (HWY_LIKELY(record == nullptr)) {
      const auto codes = load_packed<Format::kCodeBits>(kTops, body + kCodesOffset);
      tops_ = hn::IfThenZeroElse(hn::Eq(codes, hn::Zero(kTops)),
                                 hn::Add(codes, hn::Set(kTops, static_cast<std::uint8_t>(base))));
    } else {
      std::byte tops[kTopBytes];
      std::memcpy(tops, body + kCodesOffset, kCodeBytes);
      std::memcpy(tops + kCodeBytes, record, kTopBytes - kCodeBytes);
      tops_ = load_from(kTops, tops);
    }
    const auto tops = hn::BitCast(kPairs, tops_);
    const auto others = load_from(kPairs, body + kCodesOffset - kTopBytes);
    const auto one =
        select(0x7f80, hn::ShiftLeft<7>(tops), select(0x8000, hn::ShiftLeft<8>(others), others));
    const auto other =
        select(0x7f80, hn::ShiftRight<1>(tops), select(0x8000, others, hn::ShiftRight<8>(others)));
    if constexpr (Format::kIsFloat) {
      const hn::FixedTag<std::uint16_t, 16> all;
      const auto lower = load_from(all, body);
      const auto upper = hn::Combine(all, other, one);
      store_to(all, hn::OddEven(raised(upper), lower), plain);
      store_to(all, hn::OddEven(upper, lowered(lower)), plain + 32);
    } else {
      store_to(kPairs, one, plain);
      store_to(kPairs, other, plain + 32);
    }
  }

 private:
  using Format = Lossless<T>;
  static constexpr std::uint32_t kTopBytes = 4 * Format::kTopWords;
  static constexpr std::uint32_t kCodeBytes = 4 * Format::Codes::kWords;
  static constexpr std::uint32_t kCodesOffset = 4 * Format::kFirstTop;
  static constexpr std::uint32_t kLargestCode = (1U << Format::kCodeBits) - 1;
  static constexpr hn::FixedTag<std::uint8_t, kTopBytes> kTops{};
  static constexpr hn::FixedTag<std::uint16_t, kTopBytes / 2> kPairs{};
  using Pairs = hn::Vec<hn::FixedTag<std::uint16_t, kTopBytes / 2>>;

  static HWY_INLINE Pairs select(std::uint16_t mask, Pairs set, Pairs clear) {
    return hn::Or(hn::And(hn::Set(kPairs, mask), set), hn::AndNot(hn::Set(kPairs, mask), clear));
  }

  /// By half of a 32-bit word.
  template <class V>
  static HWY_INLINE V raised(V halves) {
    return hn::BitCast(hn::DFromV<V>{}, hn::ShiftLeft<16>(hn::BitCast(kCodeWords, halves)));
  }
  template <class V>
  static HWY_INLINE V lowered(V halves) {
    return hn::BitCast(hn::DFromV<V>{}, hn::ShiftRight<16>(hn::BitCast(kCodeWords, halves)));
  }

  HWY_INLINE void split_pairs(Pairs one, Pairs other, std::byte* body) {
    const Pairs lower = select(0xff, one, hn::ShiftLeft<8>(other));
    const Pairs upper = select(0xff, hn::ShiftRight<8>(one), other);
    store_to(kPairs, select(0x8080, upper, lower), body + kCodesOffset - kTopBytes);
    tops_ = hn::BitCast(kTops, select(0xff, hn::ShiftRight<7>(one), hn::ShiftLeft<1>(other)));
  }

  hn::Vec<hn::FixedTag<std::uint8_t, kTopBytes>> tops_;
};

#else

/// The same by the definition itself.
template <class T>
class SplitUnit {
 public:
  void split(const std::byte* plain, std::byte* /*body*/) {
    std::memcpy(&unit_, plain, sizeof unit_);
    unit_ = Format::split(unit_);
  }

  static std::uint32_t base_of(const SplitUnit (&units)[kBlockUnits]) {
    std::uint32_t base = 0;
    for (const SplitUnit& each : units) base = std::max(base, Format::base_of(each.unit_));
    return base;
  }

  bool encode(std::uint32_t base, std::byte* body, std::byte* record) {
    const bool escapes = Format::encode(unit_, base);
    std::memcpy(body, &unit_, kBodyBytes);
    if (escapes) std::memcpy(record, unit_.at + Format::kBodyWords, sizeof unit_ - kBodyBytes);
    return escapes;
  }

  void decode(std::uint32_t base, const std::byte* body, const std::byte* record,
              std::byte* plain) {
    std::memcpy(&unit_, body, kBodyBytes);
    if (record != nullptr)
      std::memcpy(unit_.at + Format::kBodyWords, record, sizeof unit_ - kBodyBytes);
    if (record == nullptr) Format::decode(unit_, base);
    unit_ = Format::join(unit_);
    std::memcpy(plain, &unit_, sizeof unit_);
  }

 private:
  using Format = Lossless<T>;
  static constexpr std::size_t kBodyBytes = 4 * Format::kBodyWords;

  LosslessUnit unit_{};
};

#endif

template <class T>
struct LosslessLoops {
  static constexpr std::size_t kPlainBytes = kLosslessUnitBytes;
  static constexpr std::size_t kBodyBytes = 4 * Lossless<T>::kBodyWords;
  static constexpr std::size_t kRecordBytes = kPlainBytes - kBodyBytes;

  static void pack(const std::byte* plain, std::uint32_t units, TileHeader& header,
                   std::byte* bodies, std::byte* records, std::uint32_t& record_count) {
    for (std::uint32_t first = 0; first < units; first += kBlockUnits) {
      SplitUnit<T> block[kBlockUnits];
      HWY_UNROLL(4)
      for (std::uint32_t i = 0; i < kBlockUnits; ++i)
        block[i].split(plain + (first + i) * kPlainBytes, bodies + (first + i) * kBodyBytes);
      const std::uint32_t base = SplitUnit<T>::base_of(block);
      header.bases[first / kBlockUnits] = static_cast<std::uint8_t>(base);
      HWY_UNROLL(4)
      for (std::uint32_t i = 0; i < kBlockUnits; ++i) {
        if (!block[i].encode(base, bodies + (first + i) * kBodyBytes,
                             records + record_count * kRecordBytes))
          continue;
        header.escapes |= 1U << (first + i);
        ++record_count;
      }
    }
  }

  static void unpack(const TileHeader& header, const std::byte* bodies, const std::byte* records,
                     std::uint32_t units, std::byte* plain) {
    for (std::uint32_t i = 0; i < units; ++i) {
      const bool escapes = (header.escapes >> i & 1) != 0;
      SplitUnit<T> unit;
      unit.decode(header.bases[i / kBlockUnits], bodies + i * kBodyBytes,
                  escapes ? records : nullptr, plain + i * kPlainBytes);
      if (escapes) records += kRecordBytes;
    }
  }
};

}  // namespace riser::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
