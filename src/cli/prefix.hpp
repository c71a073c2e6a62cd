#pragma once

#include <filesystem>

namespace riser::cli {

/// A file of the installation that this program is part of, as in lib/riser/rccl/librccl.so.1.
std::filesystem::path installed_file(const std::filesystem::path& relative);

}  // namespace riser::cli
