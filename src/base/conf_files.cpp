#include "base/conf_files.hpp"

#include <pwd.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <mutex>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/fork.hpp"
#include "base/log.hpp"
#include "base/standard_descriptors.hpp"
#include "base/text.hpp"

namespace riser {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostBytes = 1 << 20;
constexpr auto kPrefixes = std::to_array<std::string_view>({"NCCL_", "RCCL_", "RISER_"});
constexpr std::string_view kBlanks = " \t";
constexpr std::string_view kNameLetters =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";

std::string in_capitals(std::string text) {
  for (char& letter : text) {
    if (letter >= 'a' && letter <= 'z') letter = static_cast<char>(letter - 'a' + 'A');
  }
  return text;
}

bool mentions_a_setting(const std::string& text) {
  const std::string capitals = in_capitals(text);
  return std::ranges::any_of(
      kPrefixes, [&](auto prefix) { return capitals.find(prefix) != std::string::npos; });
}

/// What follows the equals sign, without its quotes and its comment. Nothing if it is not one
/// value.
std::optional<std::string> value_in(const std::string& text) {
  const std::string value = trimmed(text);
  if (value.starts_with('"') || value.starts_with('\'')) {
    const std::size_t end = value.find(value.front(), 1);
    if (end == std::string::npos) return std::nullopt;
    const std::string rest = trimmed(value.substr(end + 1));
    if (!rest.empty() && !rest.starts_with('#')) return std::nullopt;
    return value.substr(1, end - 1);
  }
  std::string bare = trimmed(text.substr(0, std::min(text.find(" #"), text.find("\t#"))));
  // The first setting on a line must not swallow a second.
  if (mentions_a_setting(bare) && bare.find('=') != std::string::npos) return std::nullopt;
  return bare;
}

struct Assignment {
  std::string name;
  std::string value;
};

std::optional<Assignment> assignment_in(std::string_view line) {
  const std::string_view first_word = line.substr(0, line.find_first_of(kBlanks));
  if (first_word == "export") line.remove_prefix(first_word.size());
  const std::size_t sign = line.find('=');
  if (sign == std::string_view::npos) return std::nullopt;
  const std::string name = trimmed(line.substr(0, sign));
  const auto value = value_in(std::string(line.substr(sign + 1)));
  const std::string capitals = in_capitals(name);
  if (!value || name.empty() || name.find_first_not_of(kNameLetters) != std::string::npos ||
      (is_setting(capitals) && name != capitals)) {
    return std::nullopt;
  }
  return Assignment{name, *value};
}

/// RCCL asks the user database, and not HOME.
std::optional<fs::path> home_folder() {
  passwd entry{};
  passwd* found = nullptr;
  std::string room(1 << 16, '\0');
  reserve_standard_descriptors();
  errno = getpwuid_r(getuid(), &entry, room.data(), room.size(), &found);
  // Other numbers are ways of saying that there is no such user.
  if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == EIO)
    fail_with_errno("look up the home folder, for .rccl.conf");
  if (found == nullptr || !fs::path(found->pw_dir).is_absolute()) return std::nullopt;
  return found->pw_dir;
}

void add_file(ConfFiles& files, const fs::path& file) {
  const auto note = [](std::optional<std::string>& first, const std::string& cause) {
    if (!first) first = cause;
  };
  std::error_code ignored;
  const int cause = fs::is_directory(file, ignored)    ? EISDIR
                    : eaccess(file.c_str(), R_OK) != 0 ? errno
                                                       : 0;
  if (cause != 0)
    return note(files.skipped, formatted("cannot read {}: {}", file.string(), cause_of(cause)));
  // A pipe would hold up a rank, or give its lines to only one process.
  if (fs::is_other(file, ignored) && file != "/dev/null")
    return note(files.fault, formatted("{} is not a plain file", file.string()));
  std::optional<std::string> bytes;
  try {
    bytes = read_file(file, kMostBytes);
    files.add(*bytes, file);
  } catch (const Error& error) {
    note(bytes ? files.skipped : files.fault, error.what());
  }
}

ConfFiles read_files() {
  ConfFiles files;
  const auto add_if_present = [&](const fs::path& file) {
    if (std::error_code ignored; fs::exists(file, ignored)) add_file(files, file);
  };
  const char* raw = secure_getenv("NCCL_CONF_FILE");
  const std::string named = trimmed(raw != nullptr ? raw : "");
  if (in_capitals(named) == "NONE") return files;
  if (!named.empty()) {
    add_file(files, named);
    for (std::optional<std::string>* trouble : {&files.skipped, &files.fault}) {
      if (*trouble) *trouble = "NCCL_CONF_FILE: " + **trouble;
    }
  } else if (getauxval(AT_SECURE) == 0) {  // A set-user-ID program must not obey its caller's file.
    try {
      if (const auto home = home_folder()) add_if_present(*home / ".rccl.conf");
    } catch (const Error& error) {
      files.fault = error.what();
    }
  }
  add_if_present("/etc/rccl.conf");
  return files;
}

struct OwnFiles {
  std::mutex mutex;
  std::list<ConfFiles> readings;  ///< Callers may still hold an earlier one.
};

}  // namespace

const ConfFiles& ConfFiles::get() {
  auto& [mutex, readings] = process_wide<OwnFiles>();
  const std::scoped_lock lock(mutex);
  if (!readings.empty() && !readings.back().fault) return readings.back();
  ConfFiles files = read_files();
  if (readings.empty() || files.fault != readings.back().fault)
    readings.push_back(std::move(files));
  return readings.back();
}

void ConfFiles::add(const std::string& bytes, const std::string& file) {
  int number = 0;
  for (const std::string& whole : lines_of(file_text(bytes, file))) {
    ++number;
    const std::string line = trimmed(whole);
    if (line.starts_with('#') || line.starts_with(';') || line.starts_with("//")) continue;
    if (const auto assignment = assignment_in(line)) {
      entries.try_emplace(assignment->name, Entry{assignment->value, file});
    } else if (!skipped && mentions_a_setting(line)) {
      skipped = formatted(
          "line {} of {} is \"{:.200}\", but it must be one NAME=VALUE with the name in capitals, "
          "or start with #",
          number, file, line);
    }
  }
}

void ConfFiles::require_valid() const {
  if (fault) fail(ErrorCode::invalid_usage, "{}", *fault);
  if (skipped) warn_once("rccl.conf", *skipped + "; so it is ignored");
}

bool is_setting(std::string_view name) {
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); });
}

}  // namespace riser
