#pragma once

#include "hip/resources.hpp"

namespace riser {

/// Riser's kernels, loaded on the current card.
class KernelModule {
 public:
  /// Fails, naming RISER_GPU_TARGETS, if this build has no code for the card.
  KernelModule();

  [[nodiscard]] hip::Function function(const char* name) const;

 private:
  hip::OwnedModule module_;
};

/// Starts a kernel that takes one argument. An event then stands for its end, and unlike one that
/// is recorded, adds nothing to the queue. That does not work in a capture.
void launch_kernel(hip::Function function, unsigned groups, unsigned threads, void* argument,
                   hip::Stream stream, hip::Event end = nullptr);

}  // namespace riser
