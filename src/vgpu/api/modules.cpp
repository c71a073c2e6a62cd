// Entry points that load and launch kernels. The image is checked as the real runtime would check
// it; what runs is the CPU build of the same name.
#include <cstring>

#include "base/error.hpp"
#include "hip/targets.hpp"
#include "vgpu/simulator.hpp"

namespace riser::hip {

using vgpu::entry_point;
using vgpu::out;
using vgpu::require;
using vgpu::Simulator;

namespace {

constexpr std::string_view kBundleMagic = "__CLANG_OFFLOAD_BUNDLE__";
/// An image with this text and no machine code stands for every registered kernel.
constexpr std::string_view kCpuImage = "riser-cpu-kernels";

bool starts_with(const char* image, std::string_view text) {
  return std::strncmp(image, text.data(), text.size()) == 0;
}

std::uint64_t take_number(const char*& cursor) {
  std::uint64_t number = 0;
  std::memcpy(&number, cursor, sizeof number);
  cursor += sizeof number;
  return number;
}

std::string code_object_for(const char* image, const std::string& architecture, int version) {
  if (starts_with(image, kCpuImage)) return {};
  require(starts_with(image, kBundleMagic), Status::invalid_image);
  const char* cursor = image + kBundleMagic.size();
  for (std::uint64_t entries = take_number(cursor); entries > 0; --entries) {
    const std::uint64_t offset = take_number(cursor);
    const std::uint64_t bytes = take_number(cursor);
    const std::uint64_t name_bytes = take_number(cursor);
    const std::string_view name(cursor, name_bytes);
    cursor += name_bytes;
    const auto is_for = [&](std::string_view target) {
      return name.ends_with(formatted("-amdgcn-amd-amdhsa--{}", target));
    };
    const auto family = generic_target_of(architecture);
    if (is_for(architecture) ||
        (family && is_for(*family) && version >= kFirstToLoadGenericTargets))
      return {image + offset, bytes};
  }
  throw vgpu::StatusError{Status::no_binary_for_gpu};
}

std::uint32_t volume(double x, double y, double z, double limit) {
  require(x * y * z >= 1 && x * y * z <= limit, Status::invalid_configuration);
  return static_cast<std::uint32_t>(x * y * z);
}

/// riser/device.hpp numbers threads over all dimensions, and has only static LDS.
vgpu::StreamPoint launch(Simulator& simulator, Function function, std::uint32_t groups,
                         std::uint32_t threads, std::size_t shared_bytes, Stream stream,
                         void** arguments, void** extra) {
  const auto loaded = simulator.functions.at(function);
  const auto [kernel, card] = *loaded;
  const auto queue = simulator.stream_of(stream);
  require(card == simulator.current_card(), Status::invalid_device);
  require(card == queue->card, Status::invalid_handle);
  require(shared_bytes == 0, Status::invalid_configuration);
  require(threads <= kernel.max_threads, Status::launch_failure);
  require(extra == nullptr && (arguments != nullptr || kernel.argument_bytes.empty()));

  const auto frozen = std::make_shared<vgpu::Arguments>(kernel, arguments);
  return simulator.submit(
      queue, [&simulator, frozen, groups, threads, weak = std::weak_ptr(loaded)] {
        const auto code = weak.lock();
        if (!code)
          fail(ErrorCode::invalid_usage, "a graph was launched after its module had been unloaded");
        auto grid = std::make_shared<vgpu::Grid>(simulator.hardware, simulator.workgroups,
                                                 code->kernel, code->card, groups, threads, frozen);
        return [grid = std::move(grid)] { return grid->step(); };
      });
}

}  // namespace

RISER_HIP_ENTRY hipModuleLoadData(Module* module, const void* image) {
  return entry_point([&](Simulator& simulator) {
    require(module != nullptr && image != nullptr);
    const int card = simulator.current_card();
    *module = simulator.modules.add(std::make_shared<vgpu::Module>(vgpu::Module{
        card,
        code_object_for(static_cast<const char*>(image), simulator.rig.architectures[card],
                        simulator.rig.hip_version()),
        {}}));
  });
}

RISER_HIP_ENTRY hipModuleUnload(Module module) {
  return entry_point([&](Simulator& simulator) {
    simulator.check_unsafe_call();
    const auto loaded = simulator.modules.remove(module);
    const std::scoped_lock lock(simulator.mutex);
    for (const auto& entry : loaded->functions) simulator.functions.remove(entry.second);
  });
}

RISER_HIP_ENTRY hipModuleGetFunction(Function* function, Module module, const char* name) {
  return entry_point([&](Simulator& simulator) {
    require(name != nullptr);
    const auto loaded = simulator.modules.at(module);
    const vgpu::Kernel* kernel = vgpu::find_kernel(name);
    require(kernel != nullptr, Status::not_found);
    require(loaded->code.empty() || loaded->code.find(kernel->name + ".kd") != std::string::npos,
            Status::not_found);
    const std::scoped_lock lock(simulator.mutex);
    Function& known = loaded->functions[name];
    if (known == nullptr) {
      known = simulator.functions.add(
          std::make_shared<vgpu::Function>(vgpu::Function{*kernel, loaded->card}));
    }
    out(function) = known;
  });
}

RISER_HIP_ENTRY hipModuleLaunchKernel(Function function, unsigned groups_x, unsigned groups_y,
                                      unsigned groups_z, unsigned threads_x, unsigned threads_y,
                                      unsigned threads_z, unsigned shared_bytes, Stream stream,
                                      void** arguments, void** extra) {
  return entry_point([&](Simulator& simulator) {
    launch(simulator, function, volume(groups_x, groups_y, groups_z, INT32_MAX),
           volume(threads_x, threads_y, threads_z, vgpu::kMaxGroupThreads), shared_bytes, stream,
           arguments, extra);
  });
}

/// Its grid is given in threads.
RISER_HIP_ENTRY hipExtModuleLaunchKernel(Function function, unsigned grid_x, unsigned grid_y,
                                         unsigned grid_z, unsigned threads_x, unsigned threads_y,
                                         unsigned threads_z, std::size_t shared_bytes,
                                         Stream stream, void** arguments, void** extra, Event start,
                                         Event stop, unsigned flags) {
  return entry_point([&](Simulator& simulator) {
    const auto threads = volume(threads_x, threads_y, threads_z, vgpu::kMaxGroupThreads);
    const auto grid = volume(grid_x, grid_y, grid_z, UINT32_MAX);
    require(grid % threads == 0 && start == nullptr && flags == 0);
    const auto event = stop != nullptr ? simulator.events.at(stop) : nullptr;
    const vgpu::StreamPoint end = launch(simulator, function, grid / threads, threads, shared_bytes,
                                         stream, arguments, extra);
    if (event && end.stream) event->bind(end);
  });
}

}  // namespace riser::hip
