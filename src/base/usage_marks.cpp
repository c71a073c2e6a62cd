#include "base/usage_marks.hpp"

#include <cstdlib>

namespace riser {
namespace {

const char* name_of(UsageMark mark) { return mark == UsageMark::loaded ? "loaded" : "called"; }

}  // namespace

void leave_mark(UsageMark mark) {
  const char* folder = secure_getenv(kMarksVariable);
  if (folder == nullptr || *folder == 0) return;
  // A folder takes no descriptor to make. `riser run` may have ended, and removed its own.
  std::error_code ignored;
  std::filesystem::create_directory(std::filesystem::path(folder) / name_of(mark), ignored);
}

bool has_mark(const std::filesystem::path& folder, UsageMark mark) {
  std::error_code absent;
  return std::filesystem::exists(folder / name_of(mark), absent);
}

}  // namespace riser
