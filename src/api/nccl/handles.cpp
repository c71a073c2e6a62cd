#include "api/nccl/handles.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

#include "api/nccl/handle.hpp"
#include "base/asymmetric_fence.hpp"
#include "base/error.hpp"
#include "base/fork.hpp"

namespace riser::nccl {
namespace {

constexpr std::size_t kSlots = 4096;

/// From the top, a number holds a mark, the fork generation and a count.
constexpr int kGenerationShift = 40;
constexpr std::uintptr_t kMark = 0x5215'00;

}  // namespace

/// A lock and a cache line each, so that ranks on different threads never meet here.
struct alignas(64) Slot {
  std::mutex mutex;
  std::atomic<std::uintptr_t> number = 0;  ///< Zero once it is removed.
  std::atomic<bool> in_use = false;
  std::shared_ptr<Handle> handle;  ///< Stays until it is removed and no longer in use.

  [[gnu::noinline]] void empty_if_unused() {
    std::shared_ptr<Handle> removed;  // Freeing may be slow, so it comes after the lock.
    const std::scoped_lock lock(mutex);
    if (number == 0 && !in_use) removed = std::move(handle);
  }
};

namespace {

/// It outlasts exit, when the HIP runtime may be gone and kernels may still wait for peers.
struct Table {
  AsymmetricFence fence;  ///< Either a guard sees a removal, or the removal sees the guard.
  std::atomic<std::uintptr_t> next{(kMark + fork_generation()) << kGenerationShift};
  std::array<Slot, kSlots> slots;
};

Slot& slot_of(std::uintptr_t number) { return process_wide<Table>().slots[number % kSlots]; }

[[noreturn, gnu::noinline]] void refuse_unknown(ncclComm_t comm) {
  if (comm == nullptr) fail(ErrorCode::invalid_argument, "comm is null");
  if (is_inherited(comm))
    fail(ErrorCode::invalid_usage, "comm belongs to the process that this one was forked from");
  fail(ErrorCode::invalid_argument, "comm has been destroyed, or is not one of Riser's");
}

}  // namespace

ncclComm_t add_handle(std::shared_ptr<Handle> handle) {
  for (std::size_t tries = 0; tries < kSlots; ++tries) {
    const std::uintptr_t number = process_wide<Table>().next++;
    Slot& slot = slot_of(number);
    const std::scoped_lock lock(slot.mutex);
    if (slot.handle) continue;
    slot.handle = std::move(handle);
    slot.number = number;
    return reinterpret_cast<ncclComm_t>(number);  // NOLINT(performance-no-int-to-ptr)
  }
  fail(ErrorCode::invalid_usage, "this process already has {} communicators, the limit", kSlots);
}

std::shared_ptr<Handle> find_handle(ncclComm_t comm) {
  const auto number = reinterpret_cast<std::uintptr_t>(comm);
  Slot& slot = slot_of(number);
  const std::scoped_lock lock(slot.mutex);
  if (slot.number != number || number == 0) refuse_unknown(comm);
  return slot.handle;
}

void remove_handle(ncclComm_t comm) {
  auto number = reinterpret_cast<std::uintptr_t>(comm);
  Slot& slot = slot_of(number);
  if (!slot.number.compare_exchange_strong(number, 0)) return;
  process_wide<Table>().fence.rare();
  slot.empty_if_unused();
}

[[gnu::flatten]] CommGuard::CommGuard(ncclComm_t comm) {
  const auto number = reinterpret_cast<std::uintptr_t>(comm);
  auto& table = process_wide<Table>();
  fence_ = &table.fence;
  slot_ = &table.slots[number % kSlots];
  // Checked first too, so that a number that is long stale leaves a later user's mark alone.
  if (slot_->number.load(std::memory_order_acquire) != number || number == 0) refuse_unknown(comm);
  slot_->in_use.store(true, std::memory_order_relaxed);
  fence_->frequent();
  if (slot_->number.load(std::memory_order_relaxed) == number) return;
  leave();
  refuse_unknown(comm);
}

void CommGuard::leave() const {
  slot_->in_use.store(false, std::memory_order_release);
  fence_->frequent();
  if (slot_->number.load(std::memory_order_relaxed) == 0) slot_->empty_if_unused();
}

const std::shared_ptr<Comm>& CommGuard::comm() const { return slot_->handle->comm(); }

std::shared_ptr<Comm> comm_of(ncclComm_t comm) { return find_handle(comm)->comm(); }

bool is_inherited(ncclComm_t comm) {
  return (reinterpret_cast<std::uintptr_t>(comm) >> kGenerationShift) - kMark < fork_generation();
}

}  // namespace riser::nccl
