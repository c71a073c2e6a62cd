// The kernel's small text files, any of which may be absent or forbidden.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace riser {

/// An absolute path, under HWLOC_FSROOT if that is set, so that hwloc and Riser see one machine.
std::filesystem::path system_path(std::string_view absolute);
/// A PCI function's folder in sysfs.
std::filesystem::path pci_folder(std::string_view address);

/// Without surrounding space. Nothing if it is not a plain file that can be read.
std::optional<std::string> read_small_file(const std::filesystem::path& file);
std::optional<std::uint64_t> read_whole(const std::filesystem::path& file);

/// In order. A folder that cannot be listed has none.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

/// Decimal, or hexadecimal after 0x.
std::optional<std::uint64_t> parse_whole(std::string_view text);

}  // namespace riser
