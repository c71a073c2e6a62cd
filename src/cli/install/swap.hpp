// One name of RCCL in an environment, and the original that is kept beside it.
//
// Only directory entries change, each in one step. So the name always leads to a whole library,
// and a package cache that shares the file through a link never sees a write.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace riser::cli {

/// Whether this is a librccl.so.1 of any release of Riser.
bool is_riser(const std::filesystem::path& library);

/// The name of RCCL that a folder's entry is, or was kept for. Plugins such as librccl-net.so have
/// none.
std::optional<std::filesystem::path> rccl_name_of(const std::filesystem::path& entry);

/// These two say what they did, or nothing if there was nothing to do.
std::string swap_in(const std::filesystem::path& name, std::string_view riser);
std::string swap_out(const std::filesystem::path& name);

}  // namespace riser::cli
