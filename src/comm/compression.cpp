#include "comm/compression.hpp"

#include "base/log.hpp"
#include "collectives/shape.hpp"
#include "exec/coded_chunk.hpp"

namespace riser {

Compression::Compression(const Settings& settings, const TopoGraph& topo,
                         std::optional<std::uint64_t> lossless_from_bytes)
    : ranks_(topo.ranks()),
      only_network_(settings.codes_only_network),
      // Only the slots of cards always have room for codes.
      codec_(settings.codec.value_or(lossless_from_bytes && topo.on_cards ? Codec::lossless
                                                                          : Codec::none)),
      measured_from_bytes_(settings.codec ? std::nullopt : lossless_from_bytes) {
  if (ranks_ == 1 || (only_network_ && topo.nodes() == 1)) codec_ = Codec::none;
}

bool Compression::applies_to(const Call& call) const {
  if (codec_ == Codec::none || !has_weighted_sum(call.type)) return false;
  const Shape shape = shape_of(call.collective);
  const std::uint64_t bytes = call.block_bytes() * shape.most_blocks(ranks_);
  if (is_lossy(codec_)) {
    return shape.reduces && (call.op == ReduceOp::sum || call.op == ReduceOp::avg) &&
           bytes >= kLeastLossyBytes && (codec_ != Codec::bf16 || call.type == DataType::float32);
  }
  // A calibration times only bfloat16, of which the codec saves the most.
  return !measured_from_bytes_ ||
         (call.type == DataType::bfloat16 && bytes >= *measured_from_bytes_);
}

Compression::Choice Compression::choose(const AlgorithmSelector& selector, const Call& call) const {
  const auto plain = selector.choose(call.collective, call.block_bytes(), call.root);
  if (!applies_to(call)) return {plain};
  if (!is_lossy(codec_)) return {plain, plain.protocol == Protocol::simple ? codec_ : Codec::none};
  const CodedChunk sample(codec_, call.type, kLeastLossyBytes);
  const auto lossy = selector.choose_lossy(
      call.collective, call.block_bytes() / sample.unit_bytes * (sample.records / sample.units),
      call.root);
  if (lossy && lossy->modelled_seconds < plain.modelled_seconds) return {*lossy, codec_};
  return {plain};
}

void Compression::warn(const AlgorithmSelector& selector) const {
  if (!is_lossy(codec_)) return;
  const bool has_plan =
      selector.choose_lossy(Collective::all_reduce, kLeastLossyBytes, 0).has_value();
  warn_once(
      formatted("the codec {}", name_of(codec_)),
      formatted("compression by {} is on, so sums and averages of {} may be lossy from {} KiB{}",
                name_of(codec_), codec_ == Codec::bf16 ? "float" : "half, bfloat16 and float",
                kLeastLossyBytes >> 10,
                has_plan ? ""
                         : ". Allreduce stays exact, since RISER_ALGO, NCCL_ALGO or "
                           "NCCL_PROTO leaves it no lossy plan"));
}

}  // namespace riser
