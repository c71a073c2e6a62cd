#include "base/environment.hpp"

#include <algorithm>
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

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const auto first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

}  // namespace

std::optional<std::string> read_variable(const char* name) {
  const char* raw = secure_getenv(name);
  if (raw == nullptr || trimmed(raw).empty()) return std::nullopt;
  return std::string(trimmed(raw));
}

std::vector<std::string> split_list(std::string_view text, char separator) {
  std::vector<std::string> fields;
  while (!text.empty()) {
    const std::string_view field = text.substr(0, text.find(separator));
    if (!trimmed(field).empty()) fields.emplace_back(trimmed(field));
    text.remove_prefix(std::min(field.size() + 1, text.size()));
  }
  return fields;
}

std::optional<std::size_t> find_choice(std::string_view text,
                                       std::span<const std::string_view> choices) {
  const auto lower = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  };
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (std::ranges::equal(text, choices[i], {}, lower, lower)) return i;
  }
  return std::nullopt;
}

std::optional<std::size_t> read_choice(const char* name,
                                       std::span<const std::string_view> choices) {
  const auto text = read_variable(name);
  if (!text) return std::nullopt;
  if (const auto index = find_choice(*text, choices)) return index;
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
