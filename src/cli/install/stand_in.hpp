// The copy of Riser that takes the place of one RCCL.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace riser::cli {

/// Whether a file is named as RCCL is. Plugins such as librccl-net.so are not.
bool has_rccl_name(const std::filesystem::path& file);

/// Riser's library, made to load all that `original` does. Programs rely on that: ROCm PyTorch 2.8
/// to 2.11 gets ROCm's SMI library in no other way. `moved` says that it will lie in another
/// folder.
std::string stand_in_for(const std::filesystem::path& original, std::string_view riser, bool moved);

}  // namespace riser::cli
