#include "hip/kernel_module.hpp"

#include <algorithm>
#include <string>

#include "base/error.hpp"
#include "hip/card.hpp"
#include "hip/targets.hpp"

// The offload bundles. The runtime loads code objects from them in place, so each starts on a page.
#define RISER_EMBED(name, file)                                                         \
  asm(".pushsection .rodata\n.balign 4096\n.hidden " #name "\n.globl " #name "\n" #name \
      ":\n.incbin \"" file "\"\n.byte 0\n.popsection")
RISER_EMBED(riser_kernel_image, RISER_KERNEL_IMAGE);
RISER_EMBED(riser_generic_image, RISER_GENERIC_IMAGE);
extern "C" const char riser_kernel_image[];
extern "C" const char riser_generic_image[];

namespace riser {
namespace {

constexpr std::string_view kBuiltTargets = RISER_BUILT_TARGETS;

bool is_built(std::string_view target) {
  // Virtual cards from a build without kernels have this ending, and no real card does.
  if (kBuiltTargets.empty()) return target.ends_with("-virtual");
  return formatted(" {} ", kBuiltTargets).find(formatted(" {} ", target)) != std::string::npos;
}

/// Some runtimes abort the process when a bundle lacks the card, so they are never given one.
const char* image_for(std::string_view card, const std::string& architecture, int hip_version) {
  if (is_built(architecture)) return riser_kernel_image;
  const auto family = hip::generic_target_of(architecture);
  if (family && is_built(*family) && hip_version >= hip::kFirstToLoadGenericTargets)
    return riser_generic_image;

  std::string remedy = "Riser serves only Vega, the MI100 and MI200, and RDNA1 to RDNA4, so";
  if (family || architecture == "gfx908" || architecture == "gfx90a") {
    remedy = formatted("{} Riser with a HIP compiler and -DRISER_GPU_TARGETS={}, or",
                       family && is_built(*family)
                           ? "Use ROCm 6.4 or later, which loads generic targets, rebuild"
                           : "Rebuild",
                       architecture);
  }
  fail(ErrorCode::invalid_usage,
       "card {} is a {}, but this build has kernels only for: {}. {} hide the card with "
       "HIP_VISIBLE_DEVICES",
       card, architecture, kBuiltTargets.empty() ? "virtual cards" : kBuiltTargets, remedy);
}

}  // namespace

void require_kernels_for(std::string_view card, const std::string& architecture, int hip_version) {
  image_for(card, architecture, hip_version);
}

KernelModule::KernelModule() {
  const int card = hip::current_card();
  const std::string architecture = hip::architecture(card);
  const char* image = image_for(hip::pci_address(card), architecture, hip::runtime().version);
  hip::Module module = nullptr;
  hip::check(hip::runtime().hipModuleLoadData(&module, image),
             formatted("load Riser's kernels for a {}", architecture));
  module_.reset(module);
  wave_threads_ = hip::wave_threads_of(architecture);
  resident_groups_ =
      std::max(hip::processor_count(card), 1) * hip::groups_per_processor(architecture);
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
