#include "api/mpi/cards.hpp"

#include <link.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/settings.hpp"
#include "base/shared_library.hpp"
#include "hip/resources.hpp"

namespace riser::mpi {
namespace {

/// How many libraries the process has ever loaded.
std::uint64_t libraries_loaded() {
  std::uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* first, std::size_t, void* result) {
        *static_cast<std::uint64_t*>(result) = first->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

struct Addresses {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  [[nodiscard]] bool hold(std::uintptr_t address) const {
    return address >= begin && address < end;
  }
};

Addresses program_variables() {
  Addresses found;
  dl_iterate_phdr(
      [](dl_phdr_info* program, std::size_t, void* result) {
        for (const auto& segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
          const std::uintptr_t begin = program->dlpi_addr + segment.p_vaddr;
          if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0)
            *static_cast<Addresses*>(result) = {begin, begin + segment.p_memsz};
        }
        return 1;
      },
      &found);
  return found;
}

/// The top of the loading thread's stack, if that is the main one. Nothing is mapped so near to it.
Addresses main_stack() {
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
const Addresses kVariables = program_variables();
const Addresses kStack = main_stack();
const std::uintptr_t kHeapStart = heap_end();
// NOLINTEND(bugprone-throwing-static-initialization)

bool is_host_forced() try {
  return Settings::from_environment().host_forced;
} catch (const Error&) {
  return false;  // The first communicator to start reports it.
}

/// Why the program's runtime cannot be asked where buffers lie. It is never freed.
std::atomic<const Error*> runtime_failure{nullptr};

Error unknown_buffers(const Error& cause) {
  return {cause.code(),
          formatted("cannot tell which buffers are on cards (set RISER_DEVICE=host if none is): {}",
                    cause.what())};
}

bool runtime_has_cards() try { return hip::card_count() > 0; } catch (const Error& error) {
  runtime_failure = new Error(unknown_buffers(error));
  return false;
}

hip::Stream stream_of(int card) {
  struct Streams {
    std::mutex mutex;
    std::map<int, hip::OwnedStream> by_card;
  };
  auto& streams = process_wide<Streams>();
  const std::scoped_lock lock(streams.mutex);
  hip::OwnedStream& stream = streams.by_card[card];
  if (!stream) stream = hip::create_stream();
  return stream.get();
}

}  // namespace

bool has_cards() {
  static const bool host_forced = is_host_forced();
  static std::atomic<bool> runtime_found{false};
  static std::atomic<std::uint64_t> libraries_searched{0};
  if (host_forced) return false;
  if (!runtime_found) {
    const std::uint64_t libraries = libraries_loaded();
    if (libraries == libraries_searched) return false;
    if (!SharedLibrary::find_loaded("libamdhip64")) {
      libraries_searched = libraries;
      return false;
    }
    runtime_found = true;
  }
  static const bool answer = runtime_has_cards();
  return answer;
}

void require_known_buffers() {
  if (const Error* failure = runtime_failure) throw Error(failure->code(), failure->what());
}

void require_usable_runtime() {
  require_known_buffers();
  try {
    if (const auto runtime = SharedLibrary::find_loaded("libamdhip64");
        runtime && !is_host_forced())
      hip::require_functions(*runtime);
  } catch (const Error& error) {
    throw unknown_buffers(error);
  }
}

bool is_surely_on_host(const void* address) {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  return kStack.hold(number) || kVariables.hold(number) ||
         Addresses{kHeapStart, heap_end()}.hold(number);
}

std::optional<int> card_of(const void* address) {
  const hip::Runtime& runtime = hip::runtime();
  hip::PointerAttributes attributes{};
  if (!hip::succeeded(runtime.hipPointerGetAttributes(&attributes, address)) ||
      attributes.memory_type != runtime.abi.device_memory_type || attributes.is_managed != 0) {
    return std::nullopt;
  }
  return attributes.device;
}

CardWork::CardWork(int card) : scope_(card), stream_(stream_of(card)) {}

void CardWork::start_copy(void* target, const void* source, std::size_t bytes) const {
  hip::check(hip::runtime().hipMemcpyAsync(target, source, bytes, hip::Copy::inferred, stream_),
             "copy a buffer on a card");
}

void CardWork::finish() const {
  hip::check(hip::runtime().hipStreamSynchronize(stream_), "finish the work on a card");
}

}  // namespace riser::mpi
