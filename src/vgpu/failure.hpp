#pragma once

#include "hip/abi.hpp"

namespace riser::vgpu {

using hip::Status;

/// Thrown inside the runtime, and returned by its entry point.
struct StatusError {
  Status status;
};

inline void require(bool condition, Status otherwise = Status::invalid_value) {
  if (!condition) throw StatusError{otherwise};
}

}  // namespace riser::vgpu
