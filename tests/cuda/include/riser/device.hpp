// <riser/device.hpp> for NVIDIA cards. The bridge's build puts it ahead of the real one, which
// documents these functions.
#pragma once

#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tests/cuda/kernel_table.hpp"

#define RISER_INLINE
#define RISER_DEVICE __device__ inline
/// At least two workgroups fit a multiprocessor.
#define RISER_KERNEL(name, max_threads, ...)                                                   \
  static __global__ void __launch_bounds__(max_threads, 2) name(__VA_ARGS__);                  \
  static const bool name##_is_listed =                                                         \
      ::riser::bridge::list_kernel(#name, {reinterpret_cast<const void*>(name), max_threads}); \
  static __global__ void __launch_bounds__(max_threads, 2) name(__VA_ARGS__)

namespace riser::device {

/// nvcc has no vector extension in device code.
struct alignas(16) Pack {
  std::uint32_t words[4];

  constexpr std::uint32_t operator[](int i) const { return words[i]; }
  constexpr Pack operator~() const { return {~words[0], ~words[1], ~words[2], ~words[3]}; }
  constexpr Pack operator^(Pack other) const {
    for (int i = 0; i < 4; ++i) other.words[i] ^= words[i];
    return other;
  }
  constexpr Pack& operator|=(Pack other) {
    for (int i = 0; i < 4; ++i) words[i] |= other[i];
    return *this;
  }
};

namespace detail {

/// What one instruction moves.
template <std::size_t Bytes>
using Raw = std::conditional_t<
    Bytes == 1, std::uint8_t,
    std::conditional_t<Bytes == 2, std::uint16_t,
                       std::conditional_t<Bytes == 4, std::uint32_t,
                                          std::conditional_t<Bytes == 8, std::uint64_t, Pack>>>>;

template <class T>
RISER_DEVICE bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % sizeof(T) == 0;
}

// Unlike a Radeon, the card faults on a misaligned access.

template <class Word>
__device__ __noinline__ Word load_bytewise(const void* address) {
  Word word;
  memcpy(&word, address, sizeof word);
  return word;
}

template <class Word>
__device__ __noinline__ void store_bytewise(void* address, Word word) {
  memcpy(address, &word, sizeof word);
}

enum class CardOp : std::uint8_t { add, bit_and, bit_or, max };

}  // namespace detail

RISER_DEVICE std::uint32_t group_size() { return blockDim.x * blockDim.y * blockDim.z; }
RISER_DEVICE std::uint32_t group_count() { return gridDim.x * gridDim.y * gridDim.z; }

RISER_DEVICE std::uint32_t thread_index() {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

RISER_DEVICE std::uint32_t group_index() {
  return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
}

template <class T>
RISER_DEVICE T& shared() {
  __shared__ T storage;
  return storage;
}

template <class T>
RISER_DEVICE T load(const void* address) {
  using Raw = detail::Raw<sizeof(T)>;
  const Raw raw = detail::is_aligned<T>(address) ? *static_cast<const Raw*>(address)
                                                 : detail::load_bytewise<Raw>(address);
  return __builtin_bit_cast(T, raw);
}

template <class T>
RISER_DEVICE void store(void* address, T value) {
  using Raw = detail::Raw<sizeof(T)>;
  if (!detail::is_aligned<T>(address))
    return detail::store_bytewise(address, __builtin_bit_cast(Raw, value));
  *static_cast<Raw*>(address) = __builtin_bit_cast(Raw, value);
}

template <class T>
RISER_DEVICE T load_constant(const T* address) {
  return *address;
}

// Relaxed, as on a Radeon, so that only Riser's own fences order them.

template <class T>
RISER_DEVICE T load_system(const T* address) {
  return __nv_atomic_load_n(const_cast<T*>(address), __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_SYSTEM);
}

template <class T>
RISER_DEVICE void store_system(T* address, T value) {
  __nv_atomic_store_n(address, value, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_SYSTEM);
}

RISER_DEVICE std::uint64_t compare_exchange(std::uint64_t* address, std::uint64_t expected,
                                            std::uint64_t desired) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(address), expected, desired);
}

RISER_DEVICE void release() { asm volatile("fence.sc.sys;" ::: "memory"); }
RISER_DEVICE void acquire() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

/// Unlike __syncthreads(), it lets a warp's threads arrive apart, as they do after polling.
RISER_DEVICE void barrier() { asm volatile("barrier.sync 0;" ::: "memory"); }

RISER_DEVICE bool guard(bool condition) { return condition; }

RISER_DEVICE void nap() { __nanosleep(64); }

/// Nanoseconds.
RISER_DEVICE std::uint64_t ticks() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

namespace detail {

RISER_DEVICE void back_off(std::uint32_t /*polls*/) {}

RISER_DEVICE std::uint64_t launch_id() {
  std::uint64_t id;
  asm volatile("mov.u64 %0, %%gridid;" : "=l"(id));
  return id + 1;
}

// These cards promise no order within a line, so it takes fences.

RISER_DEVICE std::uint64_t load_card(const std::uint64_t* address) {
  __threadfence();
  return __nv_atomic_load_n(const_cast<std::uint64_t*>(address), __NV_ATOMIC_RELAXED,
                            __NV_THREAD_SCOPE_DEVICE);
}

RISER_DEVICE void store_card(std::uint64_t* address, std::uint64_t value) {
  __nv_atomic_store_n(address, value, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
  __threadfence();
}

template <CardOp Op>
RISER_DEVICE std::uint64_t fetch_card(std::uint64_t* address, unsigned long long operand) {
  auto* word = reinterpret_cast<unsigned long long*>(address);
  if (Op == CardOp::add) return atomicAdd(word, operand);
  if (Op == CardOp::bit_and) return atomicAnd(word, operand);
  return Op == CardOp::bit_or ? atomicOr(word, operand) : atomicMax(word, operand);
}

/// A warp's threads make progress apart.
template <class Work>
RISER_DEVICE void one_thread_at_a_time(Work work) {
  work();
}

RISER_DEVICE constexpr bool is_host_rank() { return false; }

RISER_DEVICE void acquire_card() { __threadfence(); }
RISER_DEVICE void drain() { release(); }
RISER_DEVICE void lds_barrier() { barrier(); }

using WaveMask = std::uint32_t;
RISER_DEVICE constexpr std::uint32_t wave_threads() { return 32; }
RISER_DEVICE WaveMask ballot(bool condition) { return __ballot_sync(~0U, condition); }

RISER_DEVICE std::uint32_t shuffle(std::uint32_t value, std::uint32_t thread) {
  return __shfl_sync(~0U, value, thread);
}
RISER_DEVICE std::uint32_t add_shared(std::uint32_t& word, std::uint32_t amount) {
  return atomicAdd(&word, amount);
}

template <class T>
class WaveValues {
 public:
  RISER_DEVICE explicit WaveValues(T value) : mine_(__builtin_bit_cast(Words, value)) {}

  [[nodiscard]] RISER_DEVICE T of(std::uint32_t thread) const {
    Words theirs = mine_;
    for (std::uint32_t& word : theirs.at) word = __shfl_sync(~0U, word, thread);
    return __builtin_bit_cast(T, theirs);
  }

 private:
  struct Words {
    std::uint32_t at[sizeof(T) / sizeof(std::uint32_t)];
  };

  Words mine_;
};

}  // namespace detail
}  // namespace riser::device
