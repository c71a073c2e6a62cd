// What `riser run` puts in LD_AUDIT: the loader asks it about each library, and it answers with
// Riser for every RCCL. A preloaded Riser would lose to a dlopen by path, and would keep out the
// libraries that RCCL brings in. The loader calls it under its lock, with a C library of its own.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/standard_descriptors.hpp"
#include "base/usage_marks.hpp"
#include "cli/install/elf.hpp"
#include "cli/install/stand_in.hpp"

namespace riser::cli {
namespace {

std::string path_of_stand_in(const char* original) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&path_of_stand_in), &self);
  const auto library = std::filesystem::path(self.dli_fname).parent_path() / "rccl/librccl.so.1";
  reserve_standard_descriptors();
  const MappedFile riser(library);
  const std::string image = stand_in_for(original, riser.bytes(), true);
  if (image == riser.bytes()) return library;
  // It stays open, so that each further name of RCCL leads to the same copy.
  static const auto& file =
      *new Descriptor(memfd_create("librccl.so.1", MFD_CLOEXEC), "make a file in memory");
  write_all(file, image, "copy Riser");
  return formatted("/proc/self/fd/{}", file.get());
}

/// `stage` says how far the loader's search has come. It looks in the system's folders last.
bool ends_search(const char* name, unsigned stage) {
  if (std::strstr(name, "librccl") == nullptr || !has_rccl_name(name)) return false;
  if (std::strchr(name, '/') == nullptr) return false;
  return stage == LA_SER_DEFAULT || access(name, R_OK) == 0;
}

}  // namespace
}  // namespace riser::cli

#pragma GCC visibility push(default)

unsigned la_version(unsigned /*version*/) { return 1; }

char* la_objsearch(const char* name, uintptr_t* /*cookie*/, unsigned flag) {
  using namespace riser;
  try {
    if (!cli::ends_search(name, flag)) return const_cast<char*>(name);
    static auto& path = *new std::string(cli::path_of_stand_in(name));
    leave_mark(UsageMark::loaded);
    return path.data();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "riser run: %s\n", error.what()));
    return nullptr;  // The program must not run on RCCL instead.
  }
}

#pragma GCC visibility pop
