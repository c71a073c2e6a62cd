#include "api/mpi/interposition.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "base/log.hpp"

namespace riser::mpi {
namespace {

/// A loaded file.
struct Object {
  std::string name;
  std::uintptr_t begin = UINTPTR_MAX;
  std::uintptr_t end = 0;

  [[nodiscard]] bool holds(const void* address) const {
    return reinterpret_cast<std::uintptr_t>(address) >= begin &&
           reinterpret_cast<std::uintptr_t>(address) < end;
  }

  /// In it, or in what it needs.
  [[nodiscard]] void* find(const char* symbol) const {
    void* handle = dlopen(name.empty() ? nullptr : name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) return nullptr;
    void* address = dlsym(handle, symbol);
    dlclose(handle);
    return address;
  }
};

std::vector<Object> loaded_objects() {
  std::vector<Object> objects;
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* list) {
        Object object{info->dlpi_name};
        for (const auto& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD) continue;
          object.begin = std::min(object.begin, info->dlpi_addr + segment.p_vaddr);
          object.end = std::max(object.end, info->dlpi_addr + segment.p_vaddr + segment.p_memsz);
        }
        static_cast<std::vector<Object>*>(list)->push_back(std::move(object));
        return 0;
      },
      &objects);
  return objects;
}

/// One of the few files that have called a PMPI_ function. The list only grows.
struct Caller {
  Object object;
  bool is_fortran_binding;
  const Caller* next;
};

std::atomic<const Caller*> callers{nullptr};

[[gnu::noinline]] bool add_caller(const void* address) {
  for (const Object& object : loaded_objects()) {
    if (!object.holds(address)) continue;
    const bool is_binding =
        object.holds(object.find("pmpi_init_")) || object.holds(object.find("pmpi_init_f08_"));
    auto* caller = new Caller{object, is_binding, callers};
    while (!callers.compare_exchange_weak(caller->next, caller)) {
    }
    return is_binding;
  }
  return false;
}

}  // namespace

void* require_in_library(const char* symbol) {
  if (void* address = dlsym(RTLD_NEXT, symbol)) return address;
  write_log(LogLevel::warn, formatted("the MPI library has no {}, or comes before libriser_mpi.so; "
                                      "link the shim before MPI, or preload it",
                                      symbol));
  std::_Exit(EXIT_FAILURE);
}

bool is_fortran_binding(const void* address) {
  for (const Caller* caller = callers; caller != nullptr; caller = caller->next) {
    if (caller->object.holds(address)) return caller->is_fortran_binding;
  }
  return add_caller(address);
}

bool has_fortran_called() {
  const Caller* caller = callers;
  while (caller != nullptr && !caller->is_fortran_binding) caller = caller->next;
  return caller != nullptr;
}

bool is_loaded(const char* symbol) {
  return std::ranges::any_of(loaded_objects(),
                             [&](const Object& object) { return object.find(symbol) != nullptr; });
}

}  // namespace riser::mpi
