// Text for a terminal.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace riser::cli {

/// As in "12 KiB", to three digits.
std::string size_text(std::uint64_t bytes);

/// As in "1 card" and "2 cards".
std::string counted(std::size_t count, std::string_view noun);

/// With control characters other than line ends replaced, since files may come from anywhere.
std::string printable(std::string text);

/// Columns that line up, each line indented by two.
std::string table_text(const std::vector<std::vector<std::string>>& rows);

/// Broken at spaces to fit 100 columns, after `lead` and then as many spaces.
std::string wrapped(std::string_view lead, std::string_view text);

}  // namespace riser::cli
