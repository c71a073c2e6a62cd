// The loops for each codec and type. Highway includes this once for each instruction set.
#if defined(RISER_CODEC_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef RISER_CODEC_LOOPS
#undef RISER_CODEC_LOOPS
#else
#define RISER_CODEC_LOOPS
#endif

#include "exec/host/codec.hpp"
#include "exec/host/simd_lossless.hpp"
#include "exec/host/simd_lossy.hpp"

HWY_BEFORE_NAMESPACE();
namespace riser::HWY_NAMESPACE {

inline CodecLoops codec_loops_for(Codec codec, DataType type) {
  CodecLoops loops{};
  visit_coded_type(type, [&]<class T>(T) {
    loops = {LosslessLoops<T>::pack,        LosslessLoops<T>::unpack, quantise_units<Codec::bf16>,
             dequantise_units<Codec::bf16>, widen_units<T>,           narrow_units<T>};
  });
  if (codec == Codec::int8) {
    loops.quantise = quantise_units<Codec::int8>;
    loops.dequantise = dequantise_units<Codec::int8>;
  } else if (codec == Codec::int6) {
    loops.quantise = quantise_units<Codec::int6>;
    loops.dequantise = dequantise_units<Codec::int6>;
  }
  return loops;
}

}  // namespace riser::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
