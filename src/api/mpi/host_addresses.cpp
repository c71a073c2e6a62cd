#include "api/mpi/host_addresses.hpp"

#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <span>

namespace riser::mpi {
namespace {

Span program_variables() {
  Span found;
  dl_iterate_phdr(
      [](dl_phdr_info* program, std::size_t, void* result) {
        for (const auto& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
          const std::uintptr_t begin = program->dlpi_addr + segment.p_vaddr;
          if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0)
            *static_cast<Span*>(result) = {begin, begin + segment.p_memsz};
        }
        return 1;
      },
      &found);
  return found;
}

/// The top of the loading thread's stack, if that is the main one. Nothing is mapped so near to it.
Span main_stack() {
  constexpr std::size_t kMostBytes = 8 << 20;
  pthread_attr_t attributes;
  if (getpid() != syscall(SYS_gettid) || pthread_getattr_np(pthread_self(), &attributes) != 0)
    return {};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  const std::uintptr_t end = reinterpret_cast<std::uintptr_t>(lowest) + bytes;
  return {end - std::min(bytes, kMostBytes), end};
}

std::uintptr_t heap_end() { return reinterpret_cast<std::uintptr_t>(sbrk(0)); }

// NOLINTBEGIN(bugprone-throwing-static-initialization): the heap must be seen before it grows.
const Span kVariables = program_variables();
const Span kStack = main_stack();
const std::uintptr_t kHeapStart = heap_end();
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace

bool is_surely_on_host(Span span) {
  const auto is_within = [&](const Span& all) {
    return span.begin >= all.begin && span.end <= all.end;
  };
  return is_within(kStack) || is_within(kVariables) || is_within({kHeapStart, heap_end()});
}

}  // namespace riser::mpi
