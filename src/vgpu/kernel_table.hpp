// The CPU builds of kernels that this process has registered.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace riser::vgpu {

struct Kernel {
  std::string name;
  std::uint32_t max_threads;
  std::vector<std::size_t> argument_bytes;
  void (*entry)(void** arguments);
};

/// Null if there is none.
const Kernel* find_kernel(const std::string& name);

}  // namespace riser::vgpu
