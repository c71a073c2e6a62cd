// Element types and reductions. Usable in kernels.
#pragma once

#include <cstdint>

#define RISER_EXPORT __attribute__((visibility("default")))

namespace riser {

/// Numbered as in the NCCL ABI.
enum class DataType : std::uint8_t {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  float32,
  float64,
  bfloat16,
  float8_e4m3,
  float8_e5m2,
};

/// Numbered as in the NCCL ABI.
enum class ReduceOp : std::uint8_t { sum, prod, max, min, avg };

/// How values cross a link. The last three are lossy. docs/settings.md has the rules.
enum class Codec : std::uint8_t { none, lossless, bf16, int8, int6 };

/// An IEEE 754 binary16 value.
struct Float16 {
  std::uint16_t bits;
};

/// The upper half of an IEEE 754 binary32 value.
struct BFloat16 {
  std::uint16_t bits;
};

/// The OCP 8-bit float with four exponent bits. It has no infinity.
struct Float8E4M3 {
  std::uint8_t bits;
};

/// The upper half of an IEEE 754 binary16 value.
struct Float8E5M2 {
  std::uint8_t bits;
};

}  // namespace riser
