// What `riser run` puts in LD_AUDIT: the loader asks it about each library, and it answers with
// Riser for every RCCL, and with a shim and then the library itself for an MPI. A preloaded Riser
// would lose to a dlopen by path, and would keep out the libraries that RCCL brings in. The loader
// calls it under its lock, with a C library of its own.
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
#include "cli/run/mpi_shim.hpp"

namespace riser::cli {
namespace {

std::filesystem::path own_folder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&own_folder), &self);
  return std::filesystem::path(self.dli_fname).parent_path();
}

/// It stays open, so that each further name of the library leads to the same copy.
std::string path_in_memory(const char* name, std::string_view image) {
  reserve_standard_descriptors();
  const auto& file = *new Descriptor(memfd_create(name, MFD_CLOEXEC), "make a file in memory");
  write_all(file, image, "copy a library");
  return formatted("/proc/self/fd/{}", file.get());
}

std::string path_of_stand_in(const char* original) {
  const auto library = own_folder() / "rccl/librccl.so.1";
  reserve_standard_descriptors();
  const MappedFile riser(library);
  const std::string image = stand_in_for(original, riser.bytes(), true);
  return image == riser.bytes() ? library.string() : path_in_memory("librccl.so.1", image);
}

bool is_path(const char* name) { return std::strchr(name, '/') != nullptr; }

/// `stage` says how far the loader's search has come. It looks in the system's folders last.
bool ends_search_for_rccl(const char* name, unsigned stage) {
  if (std::strstr(name, "librccl") == nullptr || !has_rccl_name(name) || !is_path(name))
    return false;
  return stage == LA_SER_DEFAULT || access(name, R_OK) == 0;
}

/// The process's first MPI library gets a shim, unless the program has brought one.
class MpiRedirection {
 public:
  /// What to load in place of `name`, which `asker` needs.
  const char* answer(const char* name, std::string_view asker) {
    if (std::strstr(name, "libriser_mpi") != nullptr) is_settled_ = true;
    if (std::strstr(name, "libmpi") == nullptr || !has_mpi_name(name)) return name;
    if (!is_settled_ && is_path(name) && access(name, R_OK) == 0) settle_on(name);
    if (pair_.empty() || name == library_) return name;
    // The shim may know the library by another name.
    if (asker == shim_) return library_.c_str();
    std::error_code absent;
    return is_path(name) && std::filesystem::equivalent(name, library_, absent) ? pair_.c_str()
                                                                                : name;
  }

 private:
  void settle_on(const char* library) {
    reserve_standard_descriptors();
    // The loader passes over a library of another architecture.
    const MappedFile file(library);
    const auto symbols = dynamic_symbols(file.bytes(), library);
    if (!symbols) return;
    is_settled_ = true;
    // The loader will know the pair by the library's own path, so the pair needs another spelling.
    const auto path = std::filesystem::absolute(library);
    library_ = path.parent_path() / "." / path.filename();
    shim_ = find_shim(own_folder().parent_path(), symbols->exported).value_or("");
    if (shim_.empty()) {
      static_cast<void>(std::fprintf(stderr,
                                     "riser run: no MPI shim fits %s, so MPI's collectives do not "
                                     "run on Riser. The wheel has none. Build Riser "
                                     "with -DMPI_CXX_COMPILER set to that MPI's mpicxx\n",
                                     library));
      return;
    }
    const auto empty = own_folder() / "libriser_empty.so";
    pair_ = path_in_memory(
        "libmpi.so", with_needs(MappedFile(empty).bytes(), empty.string(), {{shim_, library_}}));
    leave_mark(UsageMark::loaded);
  }

  bool is_settled_ = false;
  std::string library_;
  std::string shim_;
  std::string pair_;  ///< A library that needs those two.
};

}  // namespace
}  // namespace riser::cli

#pragma GCC visibility push(default)

unsigned la_version(unsigned /*version*/) { return 1; }

char* la_objsearch(const char* name, uintptr_t* cookie, unsigned flag) {
  using namespace riser;
  try {
    if (!cli::ends_search_for_rccl(name, flag)) {
      static auto& mpi = *new cli::MpiRedirection;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the cookie starts as the asker's link map.
      const auto* asker = reinterpret_cast<const link_map*>(*cookie);
      return const_cast<char*>(mpi.answer(name, asker->l_name));
    }
    static auto& path = *new std::string(cli::path_of_stand_in(name));
    leave_mark(UsageMark::loaded);
    return path.data();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "riser run: %s\n", error.what()));
    return nullptr;  // The program must not run on RCCL instead.
  }
}

#pragma GCC visibility pop
