#include "base/log.hpp"

#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/environment.hpp"
#include "riser/error.hpp"

namespace riser {
namespace {

LogLevel read_level() {
  constexpr auto kNames =
      std::to_array<std::string_view>({"NONE", "VERSION", "WARN", "INFO", "ABORT", "TRACE"});
  constexpr std::array kLevels{LogLevel::none, LogLevel::warn, LogLevel::warn,
                               LogLevel::info, LogLevel::info, LogLevel::info};
  try {
    const auto index = read_choice("NCCL_DEBUG", kNames);
    return index ? kLevels.at(*index) : LogLevel::warn;
  } catch (const Error& error) {
    write_log(LogLevel::warn, error.what());
    return LogLevel::warn;
  }
}

}  // namespace

bool logs(LogLevel level) {
  static const LogLevel chosen = read_level();
  return level <= chosen;
}

void write_log(LogLevel level, std::string_view message) {
  const std::string line =
      formatted("riser[{}] {} {}\n", getpid(), level == LogLevel::warn ? "WARN" : "INFO", message);
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
}

}  // namespace riser
