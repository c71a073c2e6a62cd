// Every synchronising instruction that Riser runs on a Radeon. Include riser/device.hpp instead.
// It needs no ROCm header or device library. scripts/audit checks what each function compiles to.
#pragma once

#include <cstdint>
#include <type_traits>

#define RISER_INLINE __attribute__((always_inline))
#define RISER_DEVICE __attribute__((device)) RISER_INLINE inline
#define RISER_KERNEL(name, max_threads, ...)                                                 \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, max_threads))) void name( \
      __VA_ARGS__)

namespace riser::device {
namespace detail {

/// Naming the address space gives global_ instructions, where a plain pointer gives slower flat_
/// ones.
template <class T>
RISER_DEVICE auto* in_global(const void* address) {
  return (T __attribute__((address_space(1)))*)address;
}

/// A built-in type of this size and no alignment. A structure would lose its address space.
template <unsigned Bytes>
struct Raw {
  using Word = std::conditional_t<Bytes == 1, std::uint8_t,
                                  std::conditional_t<Bytes == 2, std::uint16_t, std::uint32_t>>;
  typedef Word Type __attribute__((vector_size(Bytes), aligned(1), may_alias));
};

struct Extent {
  std::uint32_t x, y, z;
};

RISER_DEVICE Extent group_extent() {
  return {__builtin_amdgcn_workgroup_size_x(), __builtin_amdgcn_workgroup_size_y(),
          __builtin_amdgcn_workgroup_size_z()};
}

RISER_DEVICE Extent grid_extent() {
  const Extent group = group_extent();
  return {__builtin_amdgcn_grid_size_x() / group.x, __builtin_amdgcn_grid_size_y() / group.y,
          __builtin_amdgcn_grid_size_z() / group.z};
}

RISER_DEVICE std::uint32_t volume(Extent extent) { return extent.x * extent.y * extent.z; }

RISER_DEVICE std::uint32_t index_in(Extent extent, Extent at) {
  return at.x + extent.x * (at.y + extent.y * at.z);
}

}  // namespace detail

RISER_DEVICE std::uint32_t group_size() { return detail::volume(detail::group_extent()); }
RISER_DEVICE std::uint32_t group_count() { return detail::volume(detail::grid_extent()); }

RISER_DEVICE std::uint32_t thread_index() {
  return detail::index_in(detail::group_extent(),
                          {__builtin_amdgcn_workitem_id_x(), __builtin_amdgcn_workitem_id_y(),
                           __builtin_amdgcn_workitem_id_z()});
}

RISER_DEVICE std::uint32_t group_index() {
  const detail::Extent at{__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(),
                          __builtin_amdgcn_workgroup_id_z()};
  // The grid's extent lies in host memory, so a launch in one dimension does not read it.
  return at.y == 0 && at.z == 0 ? at.x : detail::index_in(detail::grid_extent(), at);
}

template <class T>
RISER_DEVICE T& shared() {
  static __attribute__((shared)) T storage;
  return storage;
}

/// Radeons run in unaligned-access mode, so this is one instruction at any address.
template <class T>
RISER_DEVICE T load(const void* address) {
  using Raw = typename detail::Raw<sizeof(T)>::Type;
  const auto raw = *(const Raw __attribute__((address_space(1)))*)address;
  return __builtin_bit_cast(T, raw);
}

template <class T>
RISER_DEVICE void store(void* address, T value) {
  using Raw = typename detail::Raw<sizeof(T)>::Type;
  *(Raw __attribute__((address_space(1)))*)address = __builtin_bit_cast(Raw, value);
}

/// Scalar loads escape every fence, which is why the value must not change.
template <class T>
RISER_DEVICE T load_constant(const T* address) {
  T value;
  __builtin_memcpy(&value, (const T __attribute__((address_space(4)))*)address, sizeof(T));
  return value;
}

template <class T>
RISER_DEVICE T load_system(const T* address) {
  return __hip_atomic_load(detail::in_global<const T>(address), __ATOMIC_RELAXED,
                           __HIP_MEMORY_SCOPE_SYSTEM);
}

template <class T>
RISER_DEVICE void store_system(T* address, T value) {
  __hip_atomic_store(detail::in_global<T>(address), value, __ATOMIC_RELAXED,
                     __HIP_MEMORY_SCOPE_SYSTEM);
}

RISER_DEVICE std::uint64_t compare_exchange(std::uint64_t* address, std::uint64_t expected,
                                            std::uint64_t desired) {
  __hip_atomic_compare_exchange_strong(detail::in_global<std::uint64_t>(address), &expected,
                                       desired, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
  return expected;
}

RISER_DEVICE void release() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  // Some compilers drop the wait after the write-back when the wave has no store outstanding.
#if defined(__GFX12__)
  asm volatile("s_wait_storecnt 0" ::: "memory");
#elif defined(__gfx90a__)
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
}

RISER_DEVICE void acquire() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""); }

RISER_DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
#ifdef __GFX9__
  // The waves share their L1, so that fence waits for no access. But a later release by one wave
  // waits only for its own.
  asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

RISER_DEVICE bool guard(bool condition) { return condition; }

RISER_DEVICE void nap() { __builtin_amdgcn_s_sleep(2); }

RISER_DEVICE std::uint64_t ticks() {
#if defined(__GFX11__) || defined(__GFX12__)
  constexpr int kGetRealtime = 0x83;
  return __builtin_amdgcn_s_sendmsg_rtnl(kGetRealtime);
#else
  return __builtin_amdgcn_s_memrealtime();
#endif
}

namespace detail {

/// Only host ranks sleep in a long wait.
RISER_DEVICE void back_off(std::uint32_t /*polls*/) {}

/// A dispatch packet keeps its place in the queue for as long as its kernel runs.
RISER_DEVICE std::uint64_t launch_id() {
  return reinterpret_cast<std::uint64_t>(__builtin_amdgcn_dispatch_ptr());
}

// A line has one request queue at each level of cache, so only the compiler could reorder these.

RISER_DEVICE std::uint64_t load_card(const std::uint64_t* address) {
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  return __hip_atomic_load(in_global<const std::uint64_t>(address), __ATOMIC_RELAXED,
                           __HIP_MEMORY_SCOPE_AGENT);
}

RISER_DEVICE void store_card(std::uint64_t* address, std::uint64_t value) {
  __hip_atomic_store(in_global<std::uint64_t>(address), value, __ATOMIC_RELAXED,
                     __HIP_MEMORY_SCOPE_AGENT);
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

template <CardOp Op>
RISER_DEVICE std::uint64_t fetch_card(std::uint64_t* address, std::uint64_t operand) {
  constexpr int kScope = __HIP_MEMORY_SCOPE_AGENT;
  auto* word = in_global<std::uint64_t>(address);
  if (Op == CardOp::add) return __hip_atomic_fetch_add(word, operand, __ATOMIC_RELAXED, kScope);
  if (Op == CardOp::bit_and) return __hip_atomic_fetch_and(word, operand, __ATOMIC_RELAXED, kScope);
  if (Op == CardOp::bit_or) return __hip_atomic_fetch_or(word, operand, __ATOMIC_RELAXED, kScope);
  return __hip_atomic_fetch_max(word, operand, __ATOMIC_RELAXED, kScope);
}

RISER_DEVICE void acquire_card() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"); }

/// A system-scope store is not held in L2, so waiting for it is enough.
RISER_DEVICE void drain() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent"); }

/// It waits for no access to memory, except on gfx906 and gfx908, whose every barrier does.
RISER_DEVICE void lds_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

#ifdef __GFX9__
using WaveMask = std::uint64_t;
RISER_DEVICE WaveMask ballot(bool condition) { return __builtin_amdgcn_ballot_w64(condition); }
#else
using WaveMask = std::uint32_t;
RISER_DEVICE WaveMask ballot(bool condition) { return __builtin_amdgcn_ballot_w32(condition); }
#endif

RISER_DEVICE constexpr std::uint32_t wave_threads() { return 8 * sizeof(WaveMask); }

/// A wave runs one side of a branch to its end, so a thread that spins for a lock would keep the
/// holder in its own wave from ever giving it back.
template <class Work>
RISER_DEVICE void one_thread_at_a_time(Work work) {
  const int lane =
      static_cast<int>(__builtin_amdgcn_mbcnt_hi(~0U, __builtin_amdgcn_mbcnt_lo(~0U, 0)));
  for (WaveMask rest = ballot(true); rest != 0; rest &= rest - 1) {
    if (lane == __builtin_ctzll(rest)) work();
    __builtin_amdgcn_wave_barrier();
  }
}

RISER_DEVICE constexpr bool is_host_rank() { return false; }

RISER_DEVICE std::uint32_t shuffle(std::uint32_t value, std::uint32_t thread) {
  return __builtin_amdgcn_ds_bpermute(static_cast<int>(thread * sizeof value),
                                      static_cast<int>(value));
}

RISER_DEVICE std::uint32_t add_shared(std::uint32_t& word, std::uint32_t amount) {
  return __hip_atomic_fetch_add(&word, amount, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}

template <class T>
class WaveValues {
 public:
  RISER_DEVICE explicit WaveValues(T value) : mine_(__builtin_bit_cast(Words, value)) {}

  [[nodiscard]] RISER_DEVICE T of(std::uint32_t thread) const {
    Words theirs = mine_;
    for (std::uint32_t& word : theirs.at) word = __builtin_amdgcn_readlane(word, thread);
    return __builtin_bit_cast(T, theirs);
  }

 private:
  struct Words {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be one word.
    std::uint32_t at[sizeof(T) / sizeof(std::uint32_t)];
  };

  Words mine_;
};

}  // namespace detail
}  // namespace riser::device
