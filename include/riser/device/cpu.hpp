// Kernels built for the CPU. Include riser/device.hpp instead.
//
// Launched on a virtual card, they hand every access to it. Called as plain functions, on host
// ranks, they are one workgroup of one thread, and use the CPU's own coherence.
#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <thread>
#include <type_traits>
#include <utility>

#include "riser/types.hpp"

#define RISER_INLINE
#define RISER_DEVICE inline
#define RISER_KERNEL(name, max_threads, ...)                               \
  static void name(__VA_ARGS__);                                           \
  static const bool name##_is_registered =                                 \
      ::riser::device::detail::Launcher<name>::enlist(#name, max_threads); \
  static void name(__VA_ARGS__)

/// The virtual cards' libamdhip64 exports these. They are null in a program that does not link it.
extern "C" {

struct RiserVgpuPosition {
  std::uint32_t thread_index, group_size, group_index, group_count;
};

#define RISER_HOOK RISER_EXPORT __attribute__((weak))
RISER_HOOK void riser_vgpu_register(const char* name, std::uint32_t max_threads,
                                    const std::size_t* argument_bytes, std::size_t arguments,
                                    void (*entry)(void** arguments)) noexcept;
RISER_HOOK bool riser_vgpu_runs_this_thread() noexcept;
RISER_HOOK RiserVgpuPosition riser_vgpu_position() noexcept;
RISER_HOOK void* riser_vgpu_shared(const void* key, std::size_t bytes) noexcept;
RISER_HOOK void riser_vgpu_load(void* value, const void* address, std::size_t bytes) noexcept;
RISER_HOOK void riser_vgpu_store(void* address, const void* value, std::size_t bytes) noexcept;
RISER_HOOK std::uint64_t riser_vgpu_load_system(const void* address, std::size_t bytes) noexcept;
RISER_HOOK void riser_vgpu_store_system(void* address, std::uint64_t value,
                                        std::size_t bytes) noexcept;
RISER_HOOK std::uint64_t riser_vgpu_exchange(std::uint64_t* address, std::uint64_t expected,
                                             std::uint64_t desired) noexcept;
RISER_HOOK bool riser_vgpu_omits(const char* operation, const char* site) noexcept;
RISER_HOOK void riser_vgpu_release() noexcept;
RISER_HOOK void riser_vgpu_acquire() noexcept;
RISER_HOOK void riser_vgpu_barrier() noexcept;
RISER_HOOK void riser_vgpu_nap() noexcept;
RISER_HOOK std::uint64_t riser_vgpu_launch_id() noexcept;
RISER_HOOK void riser_vgpu_store_card(std::uint64_t* address, std::uint64_t value) noexcept;
RISER_HOOK void riser_vgpu_acquire_card() noexcept;
RISER_HOOK void riser_vgpu_drain() noexcept;
RISER_HOOK void riser_vgpu_lds_barrier() noexcept;
RISER_HOOK std::uint32_t riser_vgpu_wave_threads() noexcept;
RISER_HOOK void riser_vgpu_gather(void* values, const void* value, std::size_t bytes) noexcept;
#undef RISER_HOOK
}

namespace riser::device {
namespace detail {

inline constexpr std::intmax_t kCpuTicksPerSecond = 100'000'000;

template <auto Kernel>
struct Launcher;

template <class... Parameters, void (*Kernel)(Parameters...)>
struct Launcher<Kernel> {
  static bool enlist(const char* name, std::uint32_t max_threads) noexcept {
    if (riser_vgpu_register == nullptr) return false;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): a parameter may well be a pointer.
    const std::size_t bytes[] = {sizeof(Parameters)..., 0};
    riser_vgpu_register(name, max_threads, bytes, sizeof...(Parameters), [](void** arguments) {
      call(arguments, std::index_sequence_for<Parameters...>{});
    });
    return true;
  }

  template <std::size_t... Index>
  static void call([[maybe_unused]] void** arguments, std::index_sequence<Index...> /*indices*/) {
    Kernel(*static_cast<Parameters*>(arguments[Index])...);
  }
};

inline bool is_virtual() {
  return riser_vgpu_runs_this_thread != nullptr && riser_vgpu_runs_this_thread();
}

inline RiserVgpuPosition position() {
  return is_virtual() ? riser_vgpu_position() : RiserVgpuPosition{0, 1, 0, 1};
}

}  // namespace detail

inline std::uint32_t thread_index() { return detail::position().thread_index; }
inline std::uint32_t group_size() { return detail::position().group_size; }
inline std::uint32_t group_index() { return detail::position().group_index; }
inline std::uint32_t group_count() { return detail::position().group_count; }

template <class T>
T& shared() {
  static const char key = 0;
  if (detail::is_virtual()) return *static_cast<T*>(riser_vgpu_shared(&key, sizeof(T)));
  // dlopen has little room for the virtual cards' thread-local variables. Small ones stay among
  // them, since they may be needed after the thread's destructors have run.
  if constexpr (sizeof(T) <= 256) {
    thread_local T storage;
    return storage;
  } else {
    struct Storage {
      T value;
    };
    thread_local const auto storage = std::make_unique<Storage>();
    return storage->value;
  }
}

// NOLINTBEGIN(bugprone-sizeof-expression): T may well be a pointer.
template <class T>
T load(const void* address) {
  T value;
  if (detail::is_virtual()) {
    riser_vgpu_load(static_cast<void*>(&value), address, sizeof(T));
  } else {
    std::memcpy(static_cast<void*>(&value), address, sizeof(T));
  }
  return value;
}

template <class T>
void store(void* address, T value) {
  if (detail::is_virtual())
    return riser_vgpu_store(address, static_cast<const void*>(&value), sizeof(T));
  std::memcpy(address, static_cast<const void*>(&value), sizeof(T));
}
// NOLINTEND(bugprone-sizeof-expression)

template <class T>
T load_constant(const T* address) {
  return load<T>(address);
}

template <class T>
T load_system(const T* address) {
  static_assert(std::is_integral_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
  if (detail::is_virtual()) return static_cast<T>(riser_vgpu_load_system(address, sizeof(T)));
  return __atomic_load_n(address, __ATOMIC_SEQ_CST);
}

template <class T>
void store_system(T* address, T value) {
  static_assert(std::is_integral_v<T> && (sizeof(T) == 4 || sizeof(T) == 8));
  if (detail::is_virtual())
    return riser_vgpu_store_system(address, static_cast<std::uint64_t>(value), sizeof(T));
  __atomic_store_n(address, value, __ATOMIC_SEQ_CST);
}

inline std::uint64_t compare_exchange(std::uint64_t* address, std::uint64_t expected,
                                      std::uint64_t desired) {
  if (detail::is_virtual()) return riser_vgpu_exchange(address, expected, desired);
  std::atomic_ref(*address).compare_exchange_strong(expected, desired);
  return expected;
}

// The CPU's system accesses above are sequentially consistent, so it needs no fences.
// RISER_VGPU_OMIT can leave out any of these in one calling function, to show that it is needed.

inline void release(const char* site = __builtin_FUNCTION()) {
  if (detail::is_virtual() && !riser_vgpu_omits("release", site)) riser_vgpu_release();
}

inline void acquire(const char* site = __builtin_FUNCTION()) {
  if (detail::is_virtual() && !riser_vgpu_omits("acquire", site)) riser_vgpu_acquire();
}

inline void barrier(const char* site = __builtin_FUNCTION()) {
  if (detail::is_virtual() && !riser_vgpu_omits("barrier", site)) riser_vgpu_barrier();
}

inline bool guard(bool condition, const char* site = __builtin_FUNCTION()) {
  return condition && !(detail::is_virtual() && riser_vgpu_omits("guard", site));
}

inline void nap() {
  if (detail::is_virtual()) return riser_vgpu_nap();
  sched_yield();
}

inline std::uint64_t ticks() {
  using Ticks = std::chrono::duration<std::uint64_t, std::ratio<1, detail::kCpuTicksPerSecond>>;
  return std::chrono::duration_cast<Ticks>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

namespace detail {

/// After the first polls of a wait, a host rank sleeps between them, for longer and longer.
inline void back_off(std::uint32_t polls) {
  constexpr std::uint32_t kEagerPolls = 2000;
  constexpr std::uint32_t kLongestMicroseconds = 2000;
  if (polls <= kEagerPolls || is_virtual()) return;
  std::this_thread::sleep_for(
      std::chrono::microseconds(std::min(polls - kEagerPolls, kLongestMicroseconds)));
}

inline bool is_host_rank() { return !is_virtual(); }

inline std::uint64_t load_card(const std::uint64_t* address) { return load_system(address); }

template <CardOp Op>
std::uint64_t fetch_card(std::uint64_t* address, std::uint64_t operand) {
  for (std::uint64_t old = 0;;) {
    const std::uint64_t changed = Op == CardOp::add       ? old + operand
                                  : Op == CardOp::bit_and ? old & operand
                                  : Op == CardOp::bit_or  ? old | operand
                                                          : std::max(old, operand);
    const std::uint64_t found = compare_exchange(address, old, changed);
    if (found == old) return old;
    old = found;
  }
}

inline void acquire_card(const char* site = __builtin_FUNCTION()) {
  if (is_virtual() && !riser_vgpu_omits("acquire_card", site)) riser_vgpu_acquire_card();
}

inline void drain(const char* site = __builtin_FUNCTION()) {
  if (is_virtual() && !riser_vgpu_omits("drain", site)) riser_vgpu_drain();
}

/// The threads of a virtual card's wave do not run in step.
template <class Work>
void one_thread_at_a_time(Work work) {
  work();
}

/// A workgroup's threads take turns on one of the CPU's.
inline std::uint32_t add_shared(std::uint32_t& word, std::uint32_t amount) {
  return std::exchange(word, word + amount);
}

// Only virtual cards run the kernels that use the rest.

inline std::uint64_t launch_id() { return riser_vgpu_launch_id(); }
inline void store_card(std::uint64_t* address, std::uint64_t value) {
  riser_vgpu_store_card(address, value);
}

inline void lds_barrier(const char* site = __builtin_FUNCTION()) {
  if (!riser_vgpu_omits("lds_barrier", site)) riser_vgpu_lds_barrier();
}

using WaveMask = std::uint64_t;

inline std::uint32_t wave_threads() { return riser_vgpu_wave_threads(); }

template <class T>
class WaveValues {
 public:
  explicit WaveValues(T value) { riser_vgpu_gather(values_, &value, sizeof value); }

  [[nodiscard]] T of(std::uint32_t thread) const {
    T value;
    std::memcpy(static_cast<void*>(&value), values_[thread], sizeof value);
    return value;
  }

 private:
  std::byte values_[8 * sizeof(WaveMask)][sizeof(T)];
};

inline std::uint32_t shuffle(std::uint32_t value, std::uint32_t thread) {
  return WaveValues(value).of(thread);
}

inline WaveMask ballot(bool condition) {
  const WaveValues conditions(condition);
  WaveMask bits = 0;
  for (std::uint32_t thread = wave_threads(); thread-- > 0;)
    bits = bits << 1 | WaveMask{conditions.of(thread)};
  return bits;
}

}  // namespace detail
}  // namespace riser::device
