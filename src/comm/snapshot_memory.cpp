#include "comm/snapshot_memory.hpp"

#include <utility>

#include "hip/capture.hpp"
#include "hip/card.hpp"
#include "hip/resources.hpp"
#include "riser/error.hpp"

namespace riser {
namespace {

/// Programs such as rccl-tests fill the card with their own buffers.
std::shared_ptr<std::byte> allocate_for_card(std::size_t bytes) {
  const hip::RelaxedCaptureScope relaxed;
  try {
    return hip::allocate(bytes);
  } catch (const Error&) {
    std::shared_ptr<std::byte> pinned = hip::allocate_pinned(bytes);
    std::byte* address = hip::device_address(pinned.get());
    return {pinned, address};
  }
}

}  // namespace

std::shared_ptr<std::byte> SnapshotMemory::reserve(std::size_t bytes, std::optional<int> card,
                                                   hip::Stream stream) {
  if (!card) {
    const auto memory = std::make_shared_for_overwrite<std::byte[]>(bytes);
    return {memory, memory.get()};
  }
  const hip::CardScope scope(*card);
  if (const auto capture = hip::Capture::of(stream)) {
    if (capture->id() == capture_id_ && bytes <= captured_bytes_) return captured_.lock();
    std::shared_ptr<std::byte> memory = allocate_for_card(bytes);
    if (!capture->keep_alive(memory)) kept_for_graphs_.push_back(memory);
    captured_ = memory;
    captured_bytes_ = bytes;
    capture_id_ = capture->id();
    return memory;
  }
  if (bytes > eager_bytes_) {
    eager_bytes_ = 0;
    if (eager_) hip::release_without_blocking(std::exchange(eager_, {}), card);
    // With room to spare, so that sizes that creep up seldom allocate.
    const std::size_t capacity = bytes + bytes / 4;
    eager_ = allocate_for_card(capacity);
    eager_bytes_ = capacity;
  }
  return eager_;
}

}  // namespace riser
