#include "api/nccl/handles.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

#include "base/error.hpp"

namespace riser::nccl {
namespace {

constexpr std::size_t kSlots = 4096;

/// A lock and a cache line each, so that ranks on different threads never meet here.
struct alignas(64) Slot {
  std::mutex mutex;
  std::uintptr_t handle = 0;
  std::shared_ptr<Rank> rank;
};

/// Never destroyed: at exit the HIP runtime may be gone, and kernels may still wait for peers.
std::array<Slot, kSlots>& slots() {
  static auto* table = new std::array<Slot, kSlots>;
  return *table;
}

template <class Use>
std::shared_ptr<Rank> with_slot(ncclComm_t comm, Use use) {
  if (comm == nullptr) fail(ErrorCode::invalid_argument, "comm is null");
  const auto handle = reinterpret_cast<std::uintptr_t>(comm);
  Slot& slot = slots()[handle % kSlots];
  const std::scoped_lock lock(slot.mutex);
  if (slot.handle != handle || !slot.rank) {
    fail(ErrorCode::invalid_argument, "comm has been destroyed, or is not one of Riser's");
  }
  return use(slot.rank);
}

}  // namespace

ncclComm_t add_handle(std::shared_ptr<Rank> rank) {
  static std::atomic<std::uintptr_t> next{0x5215'0000'0000'0000};
  for (std::size_t tries = 0; tries < kSlots; ++tries) {
    const std::uintptr_t handle = next++;
    Slot& slot = slots()[handle % kSlots];
    const std::scoped_lock lock(slot.mutex);
    if (slot.rank) continue;
    slot.handle = handle;
    slot.rank = std::move(rank);
    return reinterpret_cast<ncclComm_t>(handle);  // NOLINT(performance-no-int-to-ptr)
  }
  fail(ErrorCode::invalid_usage, "this process already has {} communicators, the limit", kSlots);
}

std::shared_ptr<Rank> rank_of(ncclComm_t comm) {
  return with_slot(comm, [](const std::shared_ptr<Rank>& rank) { return rank; });
}

std::shared_ptr<Rank> remove_handle(ncclComm_t comm) {
  return with_slot(comm, [](std::shared_ptr<Rank>& rank) { return std::exchange(rank, nullptr); });
}

}  // namespace riser::nccl
