#include "topology/freeze.hpp"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/log.hpp"
#include "topology/profile.hpp"

namespace riser {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostBytes = 4096;

// A file holds one of these, and then the boot's id.
constexpr std::string_view kTrying = "trying ";
constexpr std::string_view kPassed = "passed ";

/// How the names of this machine's files start, since many machines may share one home.
std::string name_start(bool are_virtual) {
  utsname system{};
  uname(&system);
  const auto file = cache_file(are_virtual ? "virtual-p2p-test" : "p2p-test", system.nodename);
  return file ? file->filename().string() : "";
}

std::string in_this_boot(std::string_view state) { return formatted("{}{}\n", state, boot_id()); }

/// Empty if another job has just replaced it, or it is another user's.
std::string text_of(const fs::path& file) try {
  return fs::is_regular_file(file) ? read_file(file, kMostBytes) : "";
} catch (const std::exception&) {
  return "";
}

}  // namespace

FreezeMark::FreezeMark(std::string_view cards, bool are_virtual, When when) {
  const auto file = cache_file(name_start(are_virtual), cards);
  try {
    if (!file || (when == When::once_in_a_boot && text_of(*file) == in_this_boot(kPassed))) return;
    fs::create_directories(file->parent_path());
    replace_file(*file, in_this_boot(kTrying));
    file_ = file;
    const Descriptor folder(open(file->parent_path().c_str(), O_RDONLY | O_CLOEXEC),
                            "open the cache");
    fsync(folder.get());
  } catch (const std::exception& error) {
    log(LogLevel::info, "a freeze under p2p would not be remembered: {}", error.what());
  }
}

/// This also clears the mark of a process that was killed earlier in this boot.
FreezeMark::~FreezeMark() {
  if (!file_) return;
  try {
    replace_file(*file_, in_this_boot(kPassed));
  } catch (const std::exception&) {
    unlink(file_->c_str());
  }
}

std::optional<std::string> remembered_freeze(bool are_virtual) {
  const auto folder = cache_folder();
  if (!folder) return std::nullopt;
  const std::string start = name_start(are_virtual);
  std::error_code unreadable;
  for (fs::directory_iterator entry(*folder, unreadable), end; entry != end;
       entry.increment(unreadable)) {
    if (!entry->path().filename().string().starts_with(start)) continue;
    const std::string text = text_of(entry->path());
    if (text.starts_with(kTrying) && text != in_this_boot(kTrying)) {
      return formatted(
          "the machine once went down while Riser was trying p2p; delete {} to try again",
          entry->path().string());
    }
  }
  return std::nullopt;
}

}  // namespace riser
