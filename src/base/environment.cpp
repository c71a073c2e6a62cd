#include "base/environment.hpp"

#include <strings.h>

#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/error.hpp"

namespace riser {
namespace {

template <class Number>
std::optional<Number> read_number(const char* name, std::string_view meaning) {
  const auto text = read_variable(name);
  if (!text) return std::nullopt;
  Number value{};
  const char* end = text->data() + text->size();
  const auto [stop, status] = std::from_chars(text->data(), end, value);
  if (status != std::errc{} || stop != end || value < 0 || !std::isfinite(value)) {
    fail(ErrorCode::invalid_usage, "{} is \"{}\", but it must be {}", name, *text, meaning);
  }
  return value;
}

}  // namespace

std::optional<std::string> read_variable(const char* name) {
  const char* raw = secure_getenv(name);
  if (raw == nullptr) return std::nullopt;
  const std::string_view text = raw;
  constexpr std::string_view kSpaces = " \t\r\n";
  const auto first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return std::nullopt;
  return std::string(text.substr(first, text.find_last_not_of(kSpaces) - first + 1));
}

std::optional<std::size_t> read_choice(const char* name,
                                       std::span<const std::string_view> choices) {
  const auto text = read_variable(name);
  if (!text) return std::nullopt;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (strcasecmp(text->c_str(), std::string(choices[i]).c_str()) == 0) return i;
  }
  fail(ErrorCode::invalid_usage, "{} is \"{}\", but it must be one of: {}", name, *text,
       join(choices, ", "));
}

std::optional<double> read_amount(const char* name, std::string_view meaning) {
  return read_number<double>(name, meaning);
}

std::optional<int> read_count(const char* name) {
  return read_number<int>(name, "a whole number, 0 or more");
}

}  // namespace riser
