#include "topology/stored.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/text.hpp"

namespace riser {
namespace {

/// A pass of its own, since the parser that takes a callback needs quadratic time for a long list.
class Limits final : public nlohmann::json::json_sax_t {
 public:
  explicit Limits(std::string_view name) : name_(name) {}

  bool number_float(number_float_t value, const string_t&) override {
    return require(std::abs(value) <= kLargestFraction);
  }
  bool start_object(std::size_t) override { return require(depth_++ <= kDeepest); }
  bool start_array(std::size_t) override { return require(depth_++ <= kDeepest); }
  bool end_object() override { return depth_-- > 0; }
  bool end_array() override { return depth_-- > 0; }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool key(string_t&) override { return true; }
  /// The next pass stops at the same byte, and says why.
  bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception&) override {
    return false;
  }

 private:
  static constexpr int kDeepest = 16;
  static constexpr double kLargestFraction = 1e9;  // So that it converts to an int.

  [[nodiscard]] bool require(bool within) const {
    if (within) return true;
    fail(ErrorCode::invalid_argument, "{} is damaged: a value is too large or too deep", name_);
  }

  std::string_view name_;
  int depth_ = 0;
};

}  // namespace

std::string plain_text(std::string bytes, const std::string& name) {
  bytes = trimmed(file_text(std::move(bytes), name));
  if (bytes.empty()) fail(ErrorCode::invalid_argument, "{} is empty", name);
  return bytes;
}

void read_stored(const std::string& text, const std::string& name, StoredFormat format,
                 const std::function<void(const nlohmann::json&)>& read) {
  using nlohmann::json;
  try {
    Limits limits(name);
    json::sax_parse(text, &limits);
    const json object = json::parse(text);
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
