#include "cli/text.hpp"

#include <algorithm>
#include <array>
#include <sstream>

#include "base/format.hpp"

namespace riser::cli {

std::string size_text(std::uint64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  for (std::uint64_t rest = bytes; rest >= 1024; rest /= 1024) ++unit;
  const double amount =
      static_cast<double>(bytes) / static_cast<double>(std::uint64_t{1} << 10 * unit);
  return amount >= 100 ? formatted("{:.0f} {}", amount, kUnits.at(unit))
                       : formatted("{:.3g} {}", amount, kUnits.at(unit));
}

std::string counted(std::size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char byte) { return (byte < ' ' && byte != '\n') || byte == 0x7f; }, '?');
  return text;
}

std::string table_text(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line.append(2, ' ').append(row[i]).append(widths[i] - row[i].size(), ' ');
    text.append(line, 0, line.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

std::string wrapped(std::string_view lead, std::string_view text) {
  constexpr std::size_t kColumns = 100;
  std::string lines(lead);
  std::size_t column = lead.size();
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    if (column > lead.size() && column + 1 + word.size() > kColumns) {
      lines.append("\n").append(lead.size(), ' ');
      column = lead.size();
    }
    if (column > lead.size()) word.insert(0, " ");
    lines += word;
    column += word.size();
  }
  return lines + '\n';
}

}  // namespace riser::cli
