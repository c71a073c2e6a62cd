#include "base/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "base/error.hpp"
#include "base/posix.hpp"
#include "base/standard_descriptors.hpp"

namespace riser {
namespace {

namespace fs = std::filesystem;

std::string draft_prefix(const fs::path& file) {
  return formatted(".{}.draft-", file.filename().string());
}

fs::path new_draft_of(const fs::path& file) {
  return file.parent_path() / formatted("{}{:x}", draft_prefix(file), random_number());
}

}  // namespace

void write_all(const Descriptor& descriptor, std::string_view bytes, std::string_view action) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_with_errno(action);
    if (written > 0) bytes.remove_prefix(written);
  }
}

std::string read_all(const Descriptor& descriptor, std::string_view action,
                     std::size_t most_bytes) {
  std::string bytes;
  std::array<char, 1 << 14> block{};
  for (;;) {
    const ssize_t count = read(descriptor.get(), block.data(), block.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) fail_with_errno(action);
    if (count > 0) bytes.append(block.data(), count);
    if (bytes.size() > most_bytes) {
      fail(ErrorCode::invalid_argument, "cannot {}: it is larger than the limit of {} bytes",
           action, most_bytes);
    }
  }
}

std::string read_file(const fs::path& file, std::size_t most_bytes) {
  const std::string action = formatted("read {}", file.string());
  reserve_standard_descriptors();
  return read_all({open(file.c_str(), O_RDONLY | O_CLOEXEC), action}, action, most_bytes);
}

void replace_file(const fs::path& file, std::string_view bytes, fs::perms permissions) {
  const std::string action = formatted("write {}", file.string());
  const fs::path draft = new_draft_of(file);
  reserve_standard_descriptors();
  const Descriptor descriptor(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                   static_cast<mode_t>(permissions)),
                              action);
  try {
    write_all(descriptor, bytes, action);
    if (fsync(descriptor.get()) != 0 || std::rename(draft.c_str(), file.c_str()) != 0)
      fail_with_errno(action);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

void replace_with_link(const fs::path& file, const fs::path& target) {
  const fs::path draft = new_draft_of(file);
  fs::create_hard_link(target, draft);
  fs::rename(draft, file);
}

void remove_drafts(const fs::path& file) {
  reserve_standard_descriptors();
  for (const auto& entry : fs::directory_iterator(fs::absolute(file).parent_path())) {
    if (entry.path().filename().string().starts_with(draft_prefix(file))) fs::remove(entry.path());
  }
}

void write_output(const fs::path& file, std::string_view bytes) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(file, ignored);
  if (!fs::exists(status) || fs::is_regular_file(status)) return replace_file(file, bytes);
  const std::string action = formatted("write {}", file.string());
  reserve_standard_descriptors();
  write_all({open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), action}, bytes,
            action);
}

}  // namespace riser
