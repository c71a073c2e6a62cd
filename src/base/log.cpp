#include "base/log.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <mutex>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/standard_descriptors.hpp"
#include "base/timeouts.hpp"

namespace riser {
namespace {

std::atomic<LogLevel> chosen_level{LogLevel::warn};
/// A file is never closed, since another thread may be writing to it.
std::atomic<int> log_file{STDERR_FILENO};
std::atomic<bool> is_full{false};  ///< At the last warning.

void write_line(LogLevel level, std::string_view message) {
  const char* label = level == LogLevel::warn   ? "WARN"
                      : level == LogLevel::info ? "INFO"
                                                : "VERSION";
  const std::string line = formatted("riser[{}] {} {}\n", getpid(), label, message);
  // Warnings come from threads that must go on, even if nobody reads the pipe.
  pollfd room{log_file.load(), POLLOUT, 0};
  if (level == LogLevel::warn) {
    const bool has_room = poll(&room, 1, is_full ? 0 : timeouts::kWarning * 1000) != 0;
    is_full = !has_room;
    if (!has_room) return;
  }
  while (write(room.fd, line.data(), line.size()) < 0 && errno == EINTR) continue;
}

LogLevel read_level() {
  constexpr auto kNames =
      std::to_array<std::string_view>({"NONE", "VERSION", "WARN", "INFO", "ABORT", "TRACE"});
  constexpr std::array kLevels{LogLevel::none, LogLevel::version, LogLevel::warn,
                               LogLevel::info, LogLevel::info,    LogLevel::info};
  try {
    const auto index = read_choice("NCCL_DEBUG", kNames);
    return index ? kLevels.at(*index) : LogLevel::warn;
  } catch (const Error& error) {
    write_line(LogLevel::warn, error.what());
    return LogLevel::warn;
  }
}

/// %h is the host's name, and %p the process's id.
std::string expand(std::string path) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  for (std::size_t at = 0; (at = path.find('%', at)) < path.size() - 1;) {
    const char letter = path[at + 1];
    const std::string text = letter == 'h'   ? host.data()
                             : letter == 'p' ? std::to_string(getpid())
                             : letter == '%' ? "%"
                                             : path.substr(at, 2);
    path.replace(at, 2, text);
    at += text.size();
  }
  return path;
}

void open_file() {
  log_file = STDERR_FILENO;
  const auto pattern = read_variable("NCCL_DEBUG_FILE");
  if (!pattern) return;
  reserve_standard_descriptors();
  // Appending lets the ranks of a job share one file.
  const int file = open(expand(*pattern).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file >= 0) {
    log_file = file;
    return;
  }
  const std::string cause = cause_of(errno);
  write_line(LogLevel::warn,
             formatted("NCCL_DEBUG_FILE is \"{}\", which cannot be written: {}", *pattern, cause));
}

struct Warnings {
  std::mutex mutex;
  std::map<std::string, std::string> by_subject;
};

void read_settings_once() {
  [[maybe_unused]] static const bool read = (reread_log_settings(), true);
}

}  // namespace

void reread_log_settings() {
  open_file();
  chosen_level = read_level();
}

bool logs(LogLevel level) {
  read_settings_once();
  return level <= chosen_level.load();
}

void write_log(LogLevel level, std::string_view message) {
  read_settings_once();
  write_line(level, message);
}

void warn_once(std::string_view subject, const std::string& message) {
  auto& [mutex, by_subject] = process_wide<Warnings>();
  const std::scoped_lock lock(mutex);
  if (by_subject.emplace(subject, message).second) log(LogLevel::warn, "{}", message);
}

std::map<std::string, std::string> warnings_given_once() {
  auto& [mutex, by_subject] = process_wide<Warnings>();
  const std::scoped_lock lock(mutex);
  return by_subject;
}

}  // namespace riser
