// A chunk as it crosses a link under a codec. Usable in kernels.
//
// A codec works on units, which are a kernel thread's share. Four units are a block, whose values
// are neighbours, and up to 32 are a tile. A coded chunk has these parts, in order:
//
//   rest      the chunk's first bytes as they are, so many that whole blocks remain
//   headers   lossless: one for each tile. int8 and int6: a scale for each unit
//   bodies    one for each unit
//   records   lossless: one for each unit that its body cannot hold
//
// Cards and host ranks never share a communicator, so each orders a tile's bodies, and deals out a
// block's values, as suits its accesses.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/vocabulary.hpp"
#include "exec/arithmetic.hpp"
#include "transports/ccnuma/queue_format.hpp"

namespace riser {

inline constexpr std::uint32_t kBlockUnits = 4;
inline constexpr std::uint32_t kTileUnits = 32;
inline constexpr std::uint32_t kLosslessUnitBytes = 64;
inline constexpr std::uint32_t kLossyUnitValues = 32;

struct TileHeader {
  std::uint8_t bases[kTileUnits / kBlockUnits];
  std::uint32_t escapes;       ///< A bit for each unit that has a record.
  std::uint32_t first_record;  ///< A tile's records follow each other.
};

template <class T>
inline constexpr DataType kCodedType = std::is_same_v<T, float>     ? DataType::float32
                                       : std::is_same_v<T, Float16> ? DataType::float16
                                                                    : DataType::bfloat16;

/// Calls `visit` with a value of a type that has codecs.
template <class Visitor>
RISER_ARITHMETIC void visit_coded_type(DataType type, Visitor visit) {
  if (type == DataType::float16) return visit(Float16{});
  if (type == DataType::bfloat16) return visit(BFloat16{});
  return visit(float{});
}

/// What an average or a premultiplied sum of such a type scales an input by.
RISER_ARITHMETIC float float_factor(const Reduction& reduction) {
  float factor = 0;
  visit_coded_type(reduction.type,
                   [&]<class T>(T) { factor = Arithmetic<T, ReduceOp::avg>::factor(reduction); });
  return factor;
}

/// Sizes and offsets are in bytes.
struct CodedChunk {
  static constexpr std::uint32_t kAlignment = 64;

  constexpr CodedChunk(Codec codec, DataType type, std::uint32_t bytes) {
    const bool is_lossless = codec == Codec::lossless;
    const std::uint32_t doublings = !is_lossless && type == DataType::float32 ? 1 : 0;
    unit_bytes = kLosslessUnitBytes << doublings;
    units = (bytes >> doublings) / (kLosslessUnitBytes * kBlockUnits) * kBlockUnits;
    rest = bytes - units * unit_bytes;
    std::uint32_t header_bytes = 0;
    if (is_lossless) {
      body_bytes = type == DataType::bfloat16 ? 48 : 56;
      header_bytes = (units + kTileUnits - 1) / kTileUnits * sizeof(TileHeader);
    } else if (codec == Codec::bf16) {
      body_bytes = kLossyUnitValues * sizeof(BFloat16);
    } else {
      body_bytes = codec == Codec::int8 ? 32 : 24;
      header_bytes = units * sizeof(BFloat16);
    }
    headers = units == 0 ? rest : aligned(rest);
    bodies = headers + aligned(header_bytes);
    records = bodies + units * body_bytes;
  }

  [[nodiscard]] constexpr std::uint32_t bytes_with(std::uint32_t record_count) const {
    return records + record_count * (unit_bytes - body_bytes);
  }

  std::uint32_t units = 0;
  std::uint32_t unit_bytes = 0;
  std::uint32_t body_bytes = 0;
  std::uint32_t rest = 0;
  std::uint32_t headers = 0;
  std::uint32_t bodies = 0;
  std::uint32_t records = 0;

 private:
  static constexpr std::uint32_t aligned(std::uint32_t bytes) {
    return (bytes + kAlignment - 1) / kAlignment * kAlignment;
  }
};

/// With slots that hold any chunk that these did, even if none of it compresses.
constexpr ccnuma::Geometry with_room_for_codes(ccnuma::Geometry geometry) {
  const std::uint32_t tiles = geometry.slot_bytes / (kTileUnits * kLosslessUnitBytes);
  geometry.slot_bytes +=
      round_up(tiles * sizeof(TileHeader) + 3 * CodedChunk::kAlignment, ccnuma::kLineBytes);
  return geometry;
}

}  // namespace riser
