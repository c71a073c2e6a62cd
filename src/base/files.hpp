// Whole files, read with a limit and written in one step.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/posix.hpp"

namespace riser {

/// Errors are reported as "cannot <action>".
std::string read_all(const Descriptor& descriptor, std::string_view action, std::size_t most_bytes);
void write_all(const Descriptor& descriptor, std::string_view bytes, std::string_view action);

/// The bytes of a file or a pipe. More than `most_bytes` is an error that names the file.
std::string read_file(const std::filesystem::path& file, std::size_t most_bytes);

/// Gives the name `file` to new bytes in one step, so that a reader or a crash finds the old ones
/// or the new. Whatever else a link of that name leads to is left alone.
void replace_file(const std::filesystem::path& file, std::string_view bytes,
                  std::filesystem::perms permissions = std::filesystem::perms{0666});

/// The same, with a hard link to another file.
void replace_with_link(const std::filesystem::path& file, const std::filesystem::path& target);

/// Removes what interrupted calls of those two left beside `file`. None may be running.
void remove_drafts(const std::filesystem::path& file);

/// Writes where a user asked: through links, into pipes and devices, and otherwise in one step.
void write_output(const std::filesystem::path& file, std::string_view bytes);

}  // namespace riser
