#include "cli/prefix.hpp"

namespace riser::cli {

std::filesystem::path installed_file(const std::filesystem::path& relative) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / relative;
}

}  // namespace riser::cli
