#include "hip/kernel_module.hpp"

#include <string>

#include "base/error.hpp"
#include "hip/card.hpp"

// The offload bundle. The runtime loads code objects from it in place, so it starts on a page.
asm(R"(
  .pushsection .rodata
  .balign 4096
  .hidden riser_kernel_image
  .globl riser_kernel_image
riser_kernel_image:
  .incbin ")" RISER_KERNEL_IMAGE R"("
  .byte 0
  .popsection
)");
extern "C" const char riser_kernel_image[];

namespace riser {

void require_kernels_for(std::string_view card, std::string_view architecture) {
  const std::string targets = RISER_BUILT_TARGETS;
  if (formatted(" {} ", targets).find(formatted(" {} ", architecture)) != std::string::npos) return;
  const bool can_be_built = architecture.starts_with("gfx103") ||
                            architecture.starts_with("gfx11") || architecture.starts_with("gfx120");
  fail(ErrorCode::invalid_usage,
       "card {} is a {}, but this build has kernels only for: {}. {} hide the card with "
       "HIP_VISIBLE_DEVICES",
       card, architecture, targets,
       can_be_built ? formatted("Rebuild Riser with a HIP compiler and -DRISER_GPU_TARGETS={}, or",
                                architecture)
                    : "Riser serves only RDNA2, 3 and 4, so");
}

KernelModule::KernelModule() {
  // Some runtimes abort the process when a bundle lacks the card.
  const int card = hip::current_card();
  require_kernels_for(hip::pci_address(card), hip::architecture(card));
  hip::Module module = nullptr;
  hip::check(hip::runtime().hipModuleLoadData(&module, riser_kernel_image), "load Riser's kernels");
  module_.reset(module);
}

hip::Function KernelModule::function(const char* name) const {
  hip::Function function = nullptr;
  hip::check(hip::runtime().hipModuleGetFunction(&function, module_.get(), name),
             formatted("find the kernel {}", name));
  return function;
}

void launch_kernel(hip::Function function, unsigned groups, unsigned threads, void* argument,
                   hip::Stream stream, hip::Event end) {
  const hip::Runtime& hip = hip::runtime();
  hip::check(end == nullptr
                 ? hip.hipModuleLaunchKernel(function, groups, 1, 1, threads, 1, 1, 0, stream,
                                             &argument, nullptr)
                 : hip.hipExtModuleLaunchKernel(function, groups * threads, 1, 1, threads, 1, 1, 0,
                                                stream, &argument, nullptr, nullptr, end, 0),
             "launch a kernel");
}

}  // namespace riser
