#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace riser {

std::string trimmed(std::string_view text);
std::vector<std::string> lines_of(std::string_view text);

/// A text file's bytes without its byte-order mark, and with plain line ends. One that is UTF-16,
/// compressed or binary is an error that has `name`.
std::string file_text(std::string bytes, const std::string& name);

}  // namespace riser
