// One library's name in an environment, and the original that is kept beside it.
//
// Only directory entries change, each in one step. So the name always leads to a whole library,
// and a package cache that shares the file through a link never sees a write.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace riser::cli {

/// Whether this is a librccl.so.1 of any release of Riser.
bool is_riser(const std::filesystem::path& library);
/// Whether it is that, or another library whose needs have been extended.
bool is_swapped(const std::filesystem::path& library);

/// The name that a folder's entry is, or was kept for.
std::filesystem::path name_kept_as(const std::filesystem::path& entry);
/// What the name led to before any swap. For one that was added, that is the name itself.
std::filesystem::path original_of(const std::filesystem::path& name);
bool was_added(const std::filesystem::path& name);

/// Gives each copy of Riser that has no original that of an equal copy. AMD's development tree is
/// made of hard links to whatever is installed at the time.
void share_originals(std::span<const std::filesystem::path> names);

/// These two say what they did, or nothing if there was nothing to do. A `twin` has these bytes
/// already, and the name becomes a hard link to it.
std::string swap_in(const std::filesystem::path& name, std::string_view bytes,
                    const std::optional<std::filesystem::path>& twin = {});
std::string swap_out(const std::filesystem::path& name);

}  // namespace riser::cli
