#pragma once

#include "hip/abi.hpp"

namespace riser::vgpu {

using hip::Status;

/// Thrown inside the runtime, and returned by its entry point.
struct Refusal {
  Status status;
};

inline void require(bool condition, Status otherwise = Status::invalid_value) {
  if (!condition) throw Refusal{otherwise};
}

}  // namespace riser::vgpu
