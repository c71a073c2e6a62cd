#include "cli/run/mpi_shim.hpp"

#include <algorithm>
#include <set>

#include "cli/install/elf.hpp"

namespace riser::cli {
namespace {

bool is_open_mpis(std::string_view symbol) { return symbol.starts_with("ompi_"); }

}  // namespace

bool has_mpi_name(const std::filesystem::path& file) {
  const std::string name = file.filename();
  return name.starts_with("libmpi.so") || name.starts_with("libmpich.so");
}

std::optional<std::string> find_shim(const std::filesystem::path& folder,
                                     std::span<const std::string_view> exports) {
  const std::set<std::string_view> exported(exports.begin(), exports.end());
  const auto is_missing = [&](std::string_view symbol) {
    return (symbol.starts_with("PMPI") || is_open_mpis(symbol)) && !exported.contains(symbol);
  };
  for (const char* name : {"libriser_mpi.so", "libriser_mpich.so"}) {
    std::string shim = folder / name;
    if (!std::filesystem::exists(shim)) continue;
    const MappedFile shim_file(shim);
    const auto required =
        dynamic_symbols(shim_file.bytes(), shim).value_or(DynamicSymbols{}).required;
    // MPICH's handles are numbers, so no symbol of a shim's shows that it needs MPICH.
    const bool is_family =
        std::ranges::any_of(required, is_open_mpis) || exported.contains("MPIR_Dup_fn");
    if (is_family && std::ranges::none_of(required, is_missing)) return shim;
  }
  return std::nullopt;
}

}  // namespace riser::cli
