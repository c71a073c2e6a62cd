// ROCm shares VRAM between processes by dmabuf, or in a legacy mode that only AMD's own build of
// amdgpu has. Many releases and container images choose the latter on any driver.
#pragma once

#include <optional>
#include <string>

namespace riser {

inline constexpr const char* kLegacyIpcVariable = "HSA_ENABLE_IPC_MODE_LEGACY";

/// Whether amdgpu is loaded, and is the one that comes with Linux.
bool has_mainline_driver();

/// On that driver, the first call sets the variable to 0, which counts if HIP has yet to start.
/// Gives the value that it had before.
const std::optional<std::string>& avoid_legacy_ipc();

}  // namespace riser
