#include "comm/memory.hpp"

#include <sys/mman.h>

#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/posix.hpp"
#include "comm/rank.hpp"
#include "hip/card.hpp"

namespace riser {
namespace {

struct HostBuffers {
  std::mutex mutex;
  std::map<void*, Mapping> mappings;
};

HostBuffers& host_buffers() {
  // Never destroyed: callers may use and free their buffers during exit.
  static auto* buffers = new HostBuffers;
  return *buffers;
}

}  // namespace

void* allocate_buffer(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (default_card(Settings::from_environment())) return hip::allocate(bytes).release();

  Mapping mapping = Mapping::anonymous(bytes);
  void* buffer = mapping.data();
  madvise(buffer, bytes, MADV_HUGEPAGE);
  const std::scoped_lock lock(host_buffers().mutex);
  host_buffers().mappings.emplace(buffer, std::move(mapping));
  return buffer;
}

void free_buffer(void* buffer) {
  if (buffer == nullptr) return;
  {
    const std::scoped_lock lock(host_buffers().mutex);
    if (host_buffers().mappings.erase(buffer) != 0) return;
  }
  if (hip::card_count() == 0 || !hip::succeeded(hip::runtime().hipFree(buffer))) {
    fail(ErrorCode::invalid_argument, "ptr ({}) is not a live buffer from ncclMemAlloc", buffer);
  }
}

}  // namespace riser
