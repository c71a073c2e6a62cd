#include "topology/stored.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"

namespace riser {

std::string plain_text(std::string bytes, const std::string& name) {
  bytes = trimmed(file_text(std::move(bytes), name));
  if (bytes.empty()) fail(ErrorCode::invalid_argument, "{} is empty", name);
  return bytes;
}

void read_stored(const std::string& text, const std::string& name, StoredFormat format,
                 const std::function<void(const nlohmann::json&)>& read) {
  using nlohmann::json;
  const auto within_limits = [&](int depth, json::parse_event_t, const json& value) {
    constexpr int kDeepest = 16;
    constexpr double kLargestFraction = 1e9;  // So that it converts to an int.
    if (depth > kDeepest ||
        (value.is_number_float() && std::abs(value.get<double>()) > kLargestFraction))
      fail(ErrorCode::invalid_argument, "{} is damaged: a value is too large or too deep", name);
    return true;
  };
  try {
    const json object = json::parse(text, within_limits);
    if (!object.is_object() || object.value("format", "") != format.name)
      fail(ErrorCode::invalid_argument, "{} is JSON, but its format is not {}", name, format.name);
    const int version = object.at("version");
    if (version < 1 || version > format.version) {
      fail(ErrorCode::invalid_argument,
           "{} has version {}, but this release reads 1 to {}; use a newer Riser", name, version,
           format.version);
    }
    read(object);
  } catch (const json::parse_error& error) {
    if (error.byte > text.size()) fail(ErrorCode::invalid_argument, "{} is truncated", name);
    fail(ErrorCode::invalid_argument, "{} is damaged: it is not JSON at byte {}", name, error.byte);
  } catch (const json::exception& error) {
    const std::string_view cause = error.what();
    fail(ErrorCode::invalid_argument, "{} is damaged: {}", name, cause.substr(cause.find(' ') + 1));
  }
}

std::string stored_text(StoredFormat format, const nlohmann::json& members) {
  nlohmann::ordered_json object{{"format", format.name}, {"version", format.version}};
  for (const auto& [key, value] : members.items()) object[key] = value;
  return json_text(object);
}

std::string json_text(const nlohmann::ordered_json& value) {
  return value.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

}  // namespace riser
