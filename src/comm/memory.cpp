#include "comm/memory.hpp"

#include "base/error.hpp"
#include "comm/comm.hpp"
#include "hip/card.hpp"
#include "transports/host/heap.hpp"

namespace riser {

void* allocate_buffer(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  if (default_card(Settings::from_environment())) return hip::allocate(bytes).release();
  return heap::allocate(bytes);
}

void share_buffer(const void* buffer) { heap::offer(buffer); }

void free_buffer(void* buffer) {
  if (buffer == nullptr || heap::release(buffer)) return;
  if (hip::card_count() == 0 || !hip::succeeded(hip::runtime().hipFree(buffer))) {
    fail(ErrorCode::invalid_argument, "ptr ({}) is not a live buffer from ncclMemAlloc", buffer);
  }
}

}  // namespace riser
