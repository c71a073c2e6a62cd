#include "exec/host/codec.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

namespace riser {
namespace {

constexpr std::uint32_t kLosslessTileBytes = kTileUnits * kLosslessUnitBytes;

/// Of a chunk.
struct Tile {
  std::uint32_t first;
  std::uint32_t units;
};

class CodedPass {
 public:
  CodedPass(const CodedTransfer& coded, const SimdTarget& target)
      : coded_(coded),
        chunk_(coded.chunk),
        sources_(coded.transfer.operands.sources, coded.step.source_count),
        loops_(target.codec_loops_for(coded.codec, coded.reduction.type)),
        reduce_(target.loop_for(coded.reduction.type, coded.reduction.op)) {
    for (std::uint32_t i = 0; i < coded.transfer.target_count; ++i) {
      std::byte* to = coded.transfer.operands.targets[i];
      ((coded.coded_targets >> i & 1) != 0 ? coded_targets_ : plain_targets_).add(to);
    }
  }

  std::uint32_t run() {
    for (std::uint32_t first = 0; first < chunk_.units; first += kTileUnits) {
      const Tile tile{first, std::min(kTileUnits, chunk_.units - first)};
      coded_.codec == Codec::lossless ? move_lossless(tile) : move_lossy(tile);
    }
    const std::uint32_t bytes = chunk_.bytes_with(records_);
    if (coded_targets_.count != 0) {
      const bool forwards = coded_.codec != Codec::lossless && coded_.step.forwards_codes();
      coded_targets_.copy((forwards ? sources_[0] : coded_targets_.first()) + chunk_.headers,
                          chunk_.headers, bytes - chunk_.headers);
    }
    return bytes;
  }

 private:
  struct Targets {
    std::byte* all[kMaxOperands]{};
    std::uint32_t count = 0;

    void add(std::byte* target) { all[count++] = target; }
    [[nodiscard]] std::byte* first() const { return all[0]; }
    void copy(const std::byte* from, std::uint32_t offset, std::uint32_t bytes) const {
      for (std::byte* to : std::span(all, count)) {
        if (to + offset != from) std::memcpy(to + offset, from, bytes);
      }
    }
  };

  [[nodiscard]] bool is_coded(std::uint32_t source) const {
    return (coded_.step.coded_sources >> source & 1) != 0;
  }
  [[nodiscard]] std::uint32_t plain_at(Tile tile) const {
    return chunk_.rest + tile.first * chunk_.unit_bytes;
  }
  [[nodiscard]] std::uint32_t bodies_at(Tile tile) const {
    return chunk_.bodies + tile.first * chunk_.body_bytes;
  }
  [[nodiscard]] std::uint32_t header_at(Tile tile) const {
    return chunk_.headers + tile.first / kTileUnits * sizeof(TileHeader);
  }
  [[nodiscard]] std::uint32_t scales_at(Tile tile) const {
    return chunk_.headers + tile.first * sizeof(BFloat16);
  }

  void unpack(const std::byte* from, Tile tile, std::byte* plain) const {
    TileHeader header{};
    std::memcpy(&header, from + header_at(tile), sizeof header);
    // A peer's header must not lead out of the slot.
    const std::uint32_t first =
        std::min(header.first_record,
                 chunk_.units - std::min<std::uint32_t>(std::popcount(header.escapes), tile.units));
    loops_.unpack(header, from + bodies_at(tile), from + chunk_.bytes_with(first), tile.units,
                  plain);
  }

  void move_lossless(Tile tile) {
    alignas(64) std::byte decoded[kMaxOperands][kLosslessTileBytes];
    const bool copies = coded_.step.only_copies(coded_.reduction);
    const bool has_plain = plain_targets_.count != 0;
    std::byte* staged = has_plain ? plain_targets_.first() + plain_at(tile) : decoded[0];
    Transfer piece{.operands = {{}, {staged}},
                   .bytes = tile.units * kLosslessUnitBytes,
                   .source_count = coded_.step.source_count,
                   .target_count = 1,
                   .input_source = coded_.step.input_source,
                   .finishes = coded_.step.finishes,
                   .streams_last_target = false};
    for (std::uint32_t i = 0; i < sources_.size(); ++i) {
      std::byte* room = copies ? staged : decoded[i];
      if (is_coded(i)) unpack(sources_[i], tile, room);
      piece.operands.sources[i] = is_coded(i) ? room : sources_[i] + plain_at(tile);
    }
    if (!copies) reduce_(piece, coded_.reduction);
    const std::byte* result = copies ? piece.operands.sources[0] : staged;
    plain_targets_.copy(result, plain_at(tile), piece.bytes);
    if (coded_targets_.count == 0) return;
    std::byte* to = coded_targets_.first();
    TileHeader header{{}, 0, records_};
    loops_.pack(result, tile.units, header, to + bodies_at(tile), to + chunk_.records, records_);
    std::memcpy(to + header_at(tile), &header, sizeof header);
  }

  void dequantise(const std::byte* from, Tile tile, bool add, float* sums) const {
    loops_.dequantise(from + scales_at(tile), from + bodies_at(tile), tile.units, add, sums);
  }

  void move_lossy(Tile tile) const {
    alignas(64) float sums[kTileUnits * kLossyUnitValues];
    const BoundStep& step = coded_.step;
    const Reduction& reduction = coded_.reduction;
    if (step.forwards_codes() && plain_targets_.count == 0) return;
    for (std::uint32_t i = 0; i < sources_.size(); ++i) {
      const float weight =
          reduction.rescales() && i == step.input_source ? float_factor(reduction) : 1;
      is_coded(i) ? dequantise(sources_[i], tile, i != 0, sums)
                  : loops_.widen(sources_[i] + plain_at(tile), tile.units, weight, i != 0, sums);
    }
    if (step.finishes && reduction.divisor != 1) {
      for (float& sum : std::span(sums, std::size_t{tile.units} * kLossyUnitValues))
        sum *= 1 / reduction.divisor;
    }
    if (coded_targets_.count != 0 && !step.forwards_codes()) {
      std::byte* to = coded_targets_.first();
      loops_.quantise(sums, tile.units, to + scales_at(tile), to + bodies_at(tile));
      // This rank keeps what its peers will see.
      if (plain_targets_.count != 0) dequantise(to, tile, false, sums);
    }
    if (plain_targets_.count == 0) return;
    std::byte* result = plain_targets_.first() + plain_at(tile);
    loops_.narrow(sums, tile.units, result);
    plain_targets_.copy(result, plain_at(tile), tile.units * chunk_.unit_bytes);
  }

  const CodedTransfer& coded_;
  const CodedChunk& chunk_;
  std::span<const std::byte* const> sources_;
  CodecLoops loops_;
  ReduceLoop reduce_;
  Targets coded_targets_;
  Targets plain_targets_;
  std::uint32_t records_ = 0;
};

}  // namespace

std::uint32_t move_coded(const CodedTransfer& coded, const SimdTarget& target) {
  return CodedPass(coded, target).run();
}

}  // namespace riser
