#pragma once

#include "hip/resources.hpp"

namespace riser {

/// Fails, with what would help, if this build has no code for a card.
void require_kernels_for(std::string_view card, std::string_view architecture);

/// Riser's kernels, loaded on the current card.
class KernelModule {
 public:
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
