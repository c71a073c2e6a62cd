#include "cli/install/stand_in.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "cli/install/elf.hpp"

namespace riser::cli {
namespace {

void expand_origin(std::string& text, const std::string& folder) {
  for (const std::string_view origin : {"$ORIGIN", "${ORIGIN}"}) {
    for (std::size_t at = 0; (at = text.find(origin, at)) != std::string::npos; at += folder.size())
      text.replace(at, origin.size(), folder);
  }
}

}  // namespace

bool has_rccl_name(const std::filesystem::path& file) {
  // Repaired wheels put a hash in the name.
  constexpr const char* kPattern = "librccl?(-+([0-9a-f])).so*(.+([0-9]))";
  return fnmatch(kPattern, file.filename().c_str(), FNM_EXTMATCH) == 0;
}

std::string stand_in_for(const std::filesystem::path& original, std::string_view riser,
                         bool moved) {
  constexpr std::string_view kName = "Riser's librccl.so.1";
  if (!std::filesystem::is_regular_file(original)) return std::string(riser);
  Needs needs = needs_of(MappedFile(original).bytes(), original.string());
  const Needs own = needs_of(riser, kName);
  std::erase_if(needs.libraries, [&](const std::string& library) {
    return std::ranges::count(own.libraries, library) != 0;
  });
  if (needs.libraries.empty()) return std::string(riser);
  if (moved) {
    const std::string folder = std::filesystem::absolute(original).parent_path();
    expand_origin(needs.search_path, folder);
    for (std::string& library : needs.libraries) expand_origin(library, folder);
  }
  return with_needs(riser, kName, needs);
}

}  // namespace riser::cli
