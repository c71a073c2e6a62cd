#pragma once

#include <string>

#include "hip/resources.hpp"

namespace riser {

/// Fails, with what would help, if this build has no code for a card that a runtime of this version
/// could load.
void require_kernels_for(std::string_view card, const std::string& architecture, int hip_version);

/// Riser's kernels, loaded on the current card.
class KernelModule {
 public:
  KernelModule();

  [[nodiscard]] hip::Function function(const char* name) const;
  [[nodiscard]] std::uint32_t wave_threads() const { return wave_threads_; }
  /// How many of the general kernel's workgroups the card runs at once.
  [[nodiscard]] std::uint32_t resident_groups() const { return resident_groups_; }

 private:
  hip::OwnedModule module_;
  std::uint32_t wave_threads_;
  std::uint32_t resident_groups_;
};

/// Starts a kernel that takes one argument. An event then stands for its end, and unlike one that
/// is recorded, adds nothing to the queue. That does not work in a capture.
void launch_kernel(hip::Function function, unsigned groups, unsigned threads, void* argument,
                   hip::Stream stream, hip::Event end = nullptr);

}  // namespace riser
