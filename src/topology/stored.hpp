// What the files that Riser stores have in common. Each is a JSON object with a `format` and a
// `version`, and every later release must open it.
#pragma once

#include <cstddef>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace riser {

inline constexpr std::size_t kMostStoredBytes = std::size_t{16} << 20;

/// A text file without its byte-order mark, carriage returns and surrounding space. One that is
/// empty, UTF-16 or binary is an error.
std::string plain_text(std::string bytes, const std::string& name);

struct StoredFormat {
  std::string_view name;
  int version;  ///< The one that this release writes.
};

/// Gives the object to `read`. Whatever is missing or of the wrong type becomes an error that names
/// the file.
void read_stored(const std::string& text, const std::string& name, StoredFormat format,
                 const std::function<void(const nlohmann::json&)>& read);

std::string stored_text(StoredFormat format, const nlohmann::json& members);

/// Indented, with a last line end, and with bytes that are not UTF-8 replaced.
std::string json_text(const nlohmann::ordered_json& value);

}  // namespace riser
