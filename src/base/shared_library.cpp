#include "base/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/standard_descriptors.hpp"

namespace riser {

namespace {

/// The loader has no error codes. Its message for a missing dependency starts with that one's name.
bool is_absent(const std::string& name, std::string_view message) {
  if (struct stat entry{}; name.find('/') != std::string::npos)
    return lstat(name.c_str(), &entry) != 0;
  return message.starts_with(name + ": ") && message.ends_with(cause_of(ENOENT));
}

}  // namespace

std::optional<SharedLibrary> SharedLibrary::open(const std::string& name) {
  reserve_standard_descriptors();
  if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL))
    return SharedLibrary(handle, name);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps a message for each thread.
  const std::string message = dlerror();
  if (is_absent(name, message)) return std::nullopt;
  fail(ErrorCode::system, "{} is present, but does not load: {}", name, message);
}

std::optional<SharedLibrary> SharedLibrary::find_loaded(std::string_view stem) {
  struct Search {
    std::string_view stem;
    const char* found = nullptr;
  } search{stem};
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* state) {
        auto& wanted = *static_cast<Search*>(state);
        const std::string_view path = object->dlpi_name;
        if (!path.substr(path.rfind('/') + 1).starts_with(wanted.stem)) return 0;
        wanted.found = object->dlpi_name;
        return 1;
      },
      &search);
  return search.found != nullptr ? open(search.found) : std::nullopt;
}

bool SharedLibrary::has(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail(ErrorCode::system, "{} has no function {}", name_, symbol);
  return address;
}

}  // namespace riser
