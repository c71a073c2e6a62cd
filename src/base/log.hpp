#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/format.hpp"

namespace riser {

enum class LogLevel : std::uint8_t { none, warn, version, info };

/// Whether NCCL_DEBUG asks for this level. Warnings are on by default.
bool logs(LogLevel level);

/// NCCL_DEBUG and NCCL_DEBUG_FILE are read on first use, and by this.
void reread_log_settings();

/// Writes one whole line to standard error, or to the file.
void write_log(LogLevel level, std::string_view message);

/// A warning about a setting, which this process gives once for each `subject`.
void warn_once(std::string_view subject, const std::string& message);
/// Those so far, by subject, even if they were not logged.
std::map<std::string, std::string> warnings_given_once();

template <class... Args>
void log(LogLevel level, fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  if (logs(level)) write_log(level, formatted<Args...>(pattern, arguments...));
}

}  // namespace riser
