#include "base/environment.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/conf_files.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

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
    fail(ErrorCode::invalid_usage, "{} is \"{}\"{}, but it must be {}", name, *text,
         origin_of(name), meaning);
  }
  return value;
}

/// As in RCCL, even a blank variable in the environment hides a file's.
const ConfFiles::Entry* entry_in_force(const char* name) {
  if (!is_setting(name) || secure_getenv(name) != nullptr) return nullptr;
  const auto& entries = ConfFiles::get().entries;
  const auto found = entries.find(name);
  return found != entries.end() ? &found->second : nullptr;
}

}  // namespace

std::optional<std::string> read_variable(const char* name) {
  const ConfFiles::Entry* entry = entry_in_force(name);
  const char* raw = entry != nullptr ? entry->value.c_str() : secure_getenv(name);
  std::string value = trimmed(raw != nullptr ? raw : "");
  if (value.empty()) return std::nullopt;
  return value;
}

std::string origin_of(const char* name) {
  const ConfFiles::Entry* entry = entry_in_force(name);
  return entry != nullptr ? " in " + entry->file : "";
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
  fail(ErrorCode::invalid_usage, "{} is \"{}\"{}, but it must be one of: {}", name, *text,
       origin_of(name), join(choices, ", "));
}

std::optional<double> read_amount(const char* name, std::string_view meaning) {
  return read_number<double>(name, meaning);
}

std::optional<int> read_count(const char* name) {
  return read_number<int>(name, "a whole number, 0 or more");
}

}  // namespace riser
