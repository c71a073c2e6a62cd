#include "cli/install/swap.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cli/install/elf.hpp"

namespace riser::cli {
namespace {

namespace fs = std::filesystem;

// These lead the name, since AMD's packages load the first file that matches librccl.so*.
constexpr std::string_view kOriginal = ".riser-original.";
constexpr std::string_view kAdded = ".riser-added.";
constexpr fs::perms kExecutable{0777};

fs::path beside(const fs::path& name, std::string_view prefix) {
  return name.parent_path() / (std::string(prefix) + name.filename().string());
}

bool entry_exists(const fs::path& path) { return fs::exists(fs::symlink_status(path)); }

/// An original that is already kept is from an earlier PyTorch, or the same file.
void keep_original(const fs::path& name) {
  const fs::path original = beside(name, kOriginal);
  fs::remove(beside(name, kAdded));
  fs::remove(original);
  if (fs::is_symlink(name)) return fs::copy_symlink(name, original);
  if (link(name.c_str(), original.c_str()) == 0) return;
  replace_file(original, MappedFile(name).bytes(), fs::status(name).permissions());
}

bool holds_text(const fs::path& library, std::string_view text) {
  if (!fs::is_regular_file(library)) return false;
  const MappedFile file(library);
  return !file.bytes().empty() &&
         memmem(file.bytes().data(), file.bytes().size(), text.data(), text.size()) != nullptr;
}

void remove_all_drafts(const fs::path& name) {
  for (const std::string_view prefix : {std::string_view(), kOriginal, kAdded})
    remove_drafts(beside(name, prefix));
}

}  // namespace

bool is_riser(const fs::path& library) { return holds_text(library, "RISER_TRANSPORT"); }

bool is_swapped(const fs::path& library) {
  return is_riser(library) || holds_text(library, kEditMark);
}

fs::path name_kept_as(const fs::path& entry) {
  std::string name = entry.filename();
  for (const std::string_view prefix : {kOriginal, kAdded}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  return entry.parent_path() / name;
}

fs::path original_of(const fs::path& name) {
  const fs::path kept = beside(name, kOriginal);
  return entry_exists(kept) && is_swapped(name) ? kept : name;
}

bool was_added(const fs::path& name) {
  return entry_exists(beside(name, kAdded)) && is_riser(name);
}

void share_originals(std::span<const fs::path> names) {
  for (const fs::path& name : names) {
    if (!is_riser(name) || was_added(name) || original_of(name) != name) continue;
    for (const fs::path& other : names) {
      if (original_of(other) == other || MappedFile(other).bytes() != MappedFile(name).bytes())
        continue;
      fs::create_hard_link(fs::canonical(original_of(other)), beside(name, kOriginal));
      break;
    }
  }
}

std::string swap_in(const fs::path& name, std::string_view bytes,
                    const std::optional<fs::path>& twin) {
  remove_all_drafts(name);
  std::string done;
  if (is_swapped(name)) {
    if (MappedFile(name).bytes() == bytes) return {};
    done = formatted("Updated {}", name.string());
  } else if (entry_exists(name)) {
    keep_original(name);
    done = formatted("Replaced {}, and kept the original as {}", name.string(),
                     beside(name, kOriginal).filename().string());
  } else {
    replace_file(beside(name, kAdded), "");
    done = formatted("Added {}", name.string());
  }
  twin ? replace_with_link(name, *twin) : replace_file(name, bytes, kExecutable);
  return done;
}

std::string swap_out(const fs::path& name) {
  remove_all_drafts(name);
  const fs::path original = beside(name, kOriginal);
  const fs::path added = beside(name, kAdded);
  if (!is_swapped(name)) {
    fs::remove(added);
    if (!entry_exists(original)) return {};
    if (!entry_exists(name)) {
      return formatted("Left {}: PyTorch no longer has a file of that name", original.string());
    }
    fs::remove(original);
    return formatted("{} is PyTorch's own already; removed the older original", name.string());
  }
  if (entry_exists(added)) {
    fs::remove(name);
    fs::remove(added);
    return formatted("Removed {}", name.string());
  }
  if (!entry_exists(original)) {
    fail(ErrorCode::invalid_usage,
         "{} is Riser's, but its original was not kept; reinstall PyTorch to get that back",
         name.string());
  }
  fs::rename(original, name);
  return formatted("Restored {}", name.string());
}

}  // namespace riser::cli
