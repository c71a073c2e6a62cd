#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace riser {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format, with fmt compiled once into Riser so that libfmt is no run-time need.
template <class... Args>
std::string formatted(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_erased(pattern, fmt::make_format_args(arguments...));
}

template <class Strings>
std::string join(const Strings& strings, std::string_view separator) {
  std::string text;
  std::string_view gap;
  for (const auto& string : strings) {
    text.append(gap).append(string);
    gap = separator;
  }
  return text;
}

}  // namespace riser
