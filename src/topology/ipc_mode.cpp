#include "topology/ipc_mode.hpp"

#include <unistd.h>

#include <atomic>
#include <vector>

#include "base/environment.hpp"
#include "topology/system_files.hpp"

namespace riser {
namespace {

/// Unlike setenv, this frees no list that another thread's getenv may be reading.
void turn_off() {
  static auto& entry = *new std::string(std::string(kLegacyIpcVariable) + "=0");
  static auto& entries = *new std::vector<char*>{entry.data()};
  const std::string_view start(entry.data(), entry.size() - 1);
  for (char** other = environ; other != nullptr && *other != nullptr; ++other) {
    if (!std::string_view(*other).starts_with(start)) entries.push_back(*other);
  }
  entries.push_back(nullptr);
  std::atomic_ref(environ).store(entries.data());
}

}  // namespace

bool has_mainline_driver() {
  // Only AMD's own build has a version.
  const std::filesystem::path driver = system_path("/sys/module/amdgpu");
  std::error_code absent;
  return exists(driver, absent) && !exists(driver / "version", absent);
}

const std::optional<std::string>& avoid_legacy_ipc() {
  static const std::optional<std::string> given = [] {
    auto value = read_variable(kLegacyIpcVariable);
    if (value != "0" && has_mainline_driver()) turn_off();
    return value;
  }();
  return given;
}

}  // namespace riser
