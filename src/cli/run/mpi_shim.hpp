// How `riser run` puts the right MPI shim before whichever MPI library a process loads.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace riser::cli {

bool has_mpi_name(const std::filesystem::path& file);

/// Of the shims in `folder`, the one that was built for this library's ABI.
std::optional<std::string> find_shim(const std::filesystem::path& folder,
                                     const std::string& library);

}  // namespace riser::cli
