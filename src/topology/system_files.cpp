#include "topology/system_files.hpp"

#include <algorithm>
#include <charconv>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/standard_descriptors.hpp"

namespace riser {

namespace fs = std::filesystem;

fs::path system_path(std::string_view absolute) {
  return read_variable("HWLOC_FSROOT").value_or("").append(absolute);
}

fs::path pci_folder(std::string_view address) {
  return system_path("/sys/bus/pci/devices") / address;
}

std::optional<std::string> read_small_file(const fs::path& file) {
  constexpr std::size_t kMostBytes = 1 << 20;
  if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return std::nullopt;
  try {
    return trimmed(read_file(file, kMostBytes));
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::uint64_t> read_whole(const fs::path& file) {
  return parse_whole(read_small_file(file).value_or(""));
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  reserve_standard_descriptors();
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

std::optional<std::uint64_t> parse_whole(std::string_view text) {
  const bool hexadecimal = text.starts_with("0x");
  if (hexadecimal) text.remove_prefix(2);
  std::uint64_t number = 0;
  const char* end = std::to_address(text.end());
  const auto result =
      std::from_chars(std::to_address(text.begin()), end, number, hexadecimal ? 16 : 10);
  return result.ec == std::errc() && result.ptr == end ? std::optional(number) : std::nullopt;
}

}  // namespace riser
