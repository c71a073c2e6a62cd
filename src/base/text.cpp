#include "base/text.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace riser {

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kSpace) + 1));
}

std::vector<std::string> lines_of(std::string_view text) {
  std::vector<std::string> lines;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    lines.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return lines;
}

std::string file_text(std::string bytes, const std::string& name) {
  const auto refuse = [&](std::string_view what) {
    fail(ErrorCode::invalid_argument, "{} is {}", name, what);
  };
  if (bytes.starts_with("\x1f\x8b")) refuse("compressed; unpack it, and give the file or folder");
  const bool wide = bytes.size() >= 4 && (bytes[0] == 0) != (bytes[1] == 0) &&
                    (bytes[2] == 0) == (bytes[0] == 0) && (bytes[3] == 0) == (bytes[1] == 0);
  if (wide || bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    refuse("UTF-16 text; convert it with: iconv -f UTF-16 -t UTF-8");
  if (bytes.find('\0') != std::string::npos) refuse("not a text file");
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  if (bytes.find('\n') != std::string::npos) std::erase(bytes, '\r');
  std::ranges::replace(bytes, '\r', '\n');
  return bytes;
}

}  // namespace riser
