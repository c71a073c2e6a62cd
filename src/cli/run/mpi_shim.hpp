// How `riser run` puts the right MPI shim before whichever MPI library a process loads.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace riser::cli {

bool has_mpi_name(const std::filesystem::path& file);

/// Of the shims in `folder`, the one that was built for the ABI of a library with these exports.
std::optional<std::string> find_shim(const std::filesystem::path& folder,
                                     std::span<const std::string_view> exports);

}  // namespace riser::cli
