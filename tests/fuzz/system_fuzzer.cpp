// Fuzzes: src/topology/kfd.cpp src/topology/pcie_link.cpp src/topology/system_files.cpp
// Fuzzes: src/cli/doctor/config_space.cpp src/cli/install/elf.cpp
#include <cstdlib>
#include <string>

#include "cli/doctor/config_space.hpp"
#include "cli/install/elf.hpp"
#include "riser/error.hpp"
#include "topology/kfd.hpp"
#include "topology/pcie_link.hpp"

namespace riser {
namespace {

void read_as_library(const std::string& image) try {
  for (const std::string_view name :
       cli::dynamic_symbols(image, "it").value_or(cli::DynamicSymbols{}).exported) {
    if (image.find(name) == std::string::npos) std::abort();
  }
} catch (const Error& error) {
  if (error.code() != ErrorCode::invalid_argument) std::abort();
}

void read_every_way(std::string bytes) {
  for (const auto& [name, value] : parse_kfd_properties(bytes)) {
    if (name.find_first_of(" \n") != std::string::npos) std::abort();
  }
  const LinkMode mode = parse_driver_modes(bytes + "GT/s, x" + bytes);
  if (mode.known() != (mode.name() != "unknown") || !(mode.gbs() < 1e4)) std::abort();
  read_as_library("\177ELF\2\1" + bytes + std::string(256, '\0'));
  bytes.insert(0, 0x100, '\0');
  bytes.resize(cli::kConfigSpaceBytes);
  cli::acs_redirects(bytes);
}

}  // namespace
}  // namespace riser

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  riser::read_every_way({data, size});
  return 0;
}
