#include "vgpu/kernel_table.hpp"

#include <map>
#include <mutex>

#include "riser/device.hpp"

namespace riser::vgpu {
namespace {

struct Table {
  std::mutex mutex;
  std::map<std::string, Kernel> kernels;
};

/// Made on first use, since kernels register from static initialisers, and never destroyed.
Table& table() {
  static auto* instance = new Table;
  return *instance;
}

}  // namespace

const Kernel* find_kernel(const std::string& name) {
  const std::scoped_lock lock(table().mutex);
  const auto entry = table().kernels.find(name);
  return entry != table().kernels.end() ? &entry->second : nullptr;
}

}  // namespace riser::vgpu

void riser_vgpu_register(const char* name, std::uint32_t max_threads,
                         const std::size_t* argument_bytes, std::size_t arguments,
                         void (*entry)(void**)) noexcept {
  auto& table = riser::vgpu::table();
  const std::scoped_lock lock(table.mutex);
  table.kernels[name] = {name, max_threads, {argument_bytes, argument_bytes + arguments}, entry};
}
