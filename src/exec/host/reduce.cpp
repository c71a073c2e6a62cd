// Highway compiles the loops once for each instruction set. Only its headers are used: choosing
// among the results here keeps libhwy from becoming a run-time need.
#include "exec/host/reduce.hpp"

#include <vector>

#define HWY_DISABLED_TARGETS ~(HWY_AVX3 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR)
#define HWY_COMPILE_ALL_ATTAINABLE
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "exec/host/reduce.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "exec/host/codec_loops.hpp"
#include "exec/host/reduce_loops.hpp"

#if HWY_ONCE
namespace riser {
namespace {

std::vector<SimdTarget> detect_targets() {
  std::vector<SimdTarget> targets;
#if HWY_TARGETS & HWY_AVX2
  // Every CPU with these also has F16C, which some compilers cannot ask about.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") &&
                    __builtin_cpu_supports("fma");
#if HWY_TARGETS & HWY_AVX3
  if (avx2 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw")) {
    targets.push_back({"AVX-512", N_AVX3::loop_for, N_AVX3::codec_loops_for});
  }
#endif
  if (avx2) targets.push_back({"AVX2", N_AVX2::loop_for, N_AVX2::codec_loops_for});
#endif
  targets.push_back(
      {"portable", HWY_STATIC_DISPATCH(loop_for), HWY_STATIC_DISPATCH(codec_loops_for)});
  return targets;
}

}  // namespace

std::span<const SimdTarget> simd_targets() {
  static const std::vector<SimdTarget> targets = detect_targets();
  return targets;
}

void finish_streaming() { hwy::FlushStream(); }

}  // namespace riser
#endif
