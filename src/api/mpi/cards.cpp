#include "api/mpi/cards.hpp"

#include <link.h>

#include <atomic>
#include <map>
#include <mutex>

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
